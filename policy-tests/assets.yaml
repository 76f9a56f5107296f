# yaml-language-server: $schema=../schemas/tests.json
tests:
  - {name: an image is an asset, call: write_asset, arguments: {path: logo.PNG, content: AAAA}, expect: allow}
  - {name: so is a font, call: read_asset, arguments: {path: fonts/body.woff2}, expect: allow}
  - name: a program is not
    call: write_asset
    arguments: {path: setup.exe, content: AAAA}
    expect: deny
    rule: assets.extensions
  - name: only the last extension counts
    call: write_asset
    arguments: {path: logo.png.js, content: AAAA}
    expect: deny
    rule: assets.extensions
  - {name: a file with no extension is not, call: read_asset, arguments: {path: png}, expect: deny, rule: assets.extensions}
  - {name: nor is SVG, call: write_asset, arguments: {path: logo.svg, content: AAAA}, expect: deny, rule: assets.extensions}
  - name: several assets can be uploaded
    call: upload_files
    arguments:
      files: [{path: a.pdf, content: AAAA}, {path: b.mp4, content: AAAA}]
    expect: allow
  - name: one script among them stops the upload
    call: upload_files
    arguments:
      files: [{path: a.pdf, content: AAAA}, {path: run.sh, content: AAAA}]
    expect: deny
    rule: assets.extensions
  - name: content that is not base64 is refused
    call: write_asset
    arguments: {path: logo.png, content: not base64!}
    expect: deny
    rule: baseline.content
  - name: every kind of image, font, sound and film is an asset
    call: read_asset
    each:
      arguments.path: [
        a.png, a.jpg, a.jpeg, a.gif, a.webp, a.avif, a.bmp, a.ico, a.tif, a.tiff, a.heic,
        a.woff, a.woff2, a.ttf, a.otf, a.eot,
        a.mp3, a.wav, a.ogg, a.oga, a.opus, a.flac, a.m4a, a.aac,
        a.mp4, a.m4v, a.webm, a.mov, a.ogv, a.mkv, a.avi,
      ]
    expect: allow
