# yaml-language-server: $schema=../schemas/tests.json
tests:
  - name: an asset can become another asset
    call: move_file
    arguments: {source: photo.jpeg, destination: images/photo.jpg}
    expect: allow
  - name: an asset cannot become code
    call: move_file
    arguments: {source: photo.png, destination: photo.js}
    expect: deny
    rule: assets.rename
  - name: nor lose its extension on the way there
    call: move_file
    arguments: {source: photo.PNG, destination: photo}
    expect: deny
    rule: assets.rename
  - name: code cannot become an asset
    call: move_file
    arguments: {source: app.py, destination: app.png}
    expect: deny
    rule: assets.rename
