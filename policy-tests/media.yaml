# yaml-language-server: $schema=../schemas/tests.json
principals:
  reader: {scopes: ["files:read"]}
  stranger: {scopes: [work]}
tests:
  - {name: 512 MB is uploaded, call: upload_media, arguments: {path: film.mp4, size: 536870912}, expect: allow}
  - name: one byte more is not
    call: upload_media
    arguments: {path: film.mp4, size: 536870913}
    expect: deny
    rule: media.size
  - name: an upstream's tool of that name has no such limit
    call: upload_media
    upstream: newcomer
    arguments: {path: film.mp4, size: 536870913}
    expect: deny
    rule: default
  - {name: a page is not uploaded, call: upload_media, arguments: {path: a.html, size: 1}, expect: deny, rule: assets.extensions}
  - {name: nor is a secret, call: upload_media, arguments: {path: .ssh/a.png, size: 1}, expect: deny, rule: files.no-secrets}
  - name: an upload may fill the quota
    call: upload_media
    arguments: {path: film.mp4, size: 9}
    facts: {added_bytes: 9, storage_bytes: 1073741824}
    expect: allow
  - name: but not pass it
    call: upload_media
    arguments: {path: film.mp4, size: 9}
    facts: {added_bytes: 9, storage_bytes: 1073741825}
    expect: deny
    rule: sizes.quota
  - {name: a reader cannot upload, as: reader, call: upload_media, arguments: {path: a.png, size: 1}, expect: deny, rule: baseline.scope}
  - {name: a reader gets a link, as: reader, call: get_media_link, arguments: {path: film.mp4}, expect: allow}
  - {name: a key for another feature gets none, as: stranger, call: get_media_link, arguments: {path: a.png}, expect: deny, rule: baseline.scope}
  - {name: text has no link, call: get_media_link, arguments: {path: logo.svg}, expect: deny, rule: assets.extensions}
  - {name: nor has a secret, call: get_media_link, arguments: {path: .env.png}, expect: deny, rule: files.no-secrets}
