# yaml-language-server: $schema=../schemas/tests.json
tests:
  - {name: 2 MB of text is written, call: write_file, arguments: {path: a.txt, content: {$text: 2097152}}, expect: allow}
  - name: one byte more is not
    call: write_file
    arguments: {path: a.txt, content: {$text: 2097153}}
    expect: deny
    rule: sizes.write
  - name: an asset is measured after decoding
    call: write_asset
    arguments: {path: a.png, content: {$base64: 2097152}}
    expect: allow
  - name: an asset of one byte more is refused
    call: write_asset
    arguments: {path: a.png, content: {$base64: 2097153}}
    expect: deny
    rule: sizes.write
  - name: the limit is for each uploaded file, not for their sum
    call: upload_files
    arguments:
      files: [{path: a.png, content: {$base64: 2097152}}, {path: b.png, content: {$base64: 2097152}}]
    expect: allow
  - name: one large file stops the upload
    call: upload_files
    arguments:
      files: [{path: a.png, content: AAAA}, {path: b.png, content: {$base64: 2097153}}]
    expect: deny
    rule: sizes.write
  - {name: a file of 2 MB is read, call: read_file, arguments: {path: a.txt}, facts: {file_bytes: 2097152}, expect: allow}
  - name: a larger one is not
    each: {call: [read_file, read_asset]}
    arguments: {path: a.png}
    facts: {file_bytes: 2097153}
    expect: deny
    rule: sizes.read
  - name: a write may fill the quota
    call: write_file
    arguments: {path: a.txt, content: a}
    facts: {storage_bytes: 1073741824}
    expect: allow
  - name: but not pass it
    call: write_file
    arguments: {path: a.txt, content: a}
    facts: {storage_bytes: 1073741825}
    expect: deny
    rule: sizes.quota
  - name: over the quota, a write that does not grow the site passes
    call: write_file
    arguments: {path: a.txt, content: a}
    facts: {storage_bytes: 1073741825, added_bytes: 0}
    expect: allow
  - name: assets count towards the quota too
    each: {call: [write_asset, upload_files]}
    facts: {storage_bytes: 1073741825, added_bytes: 1}
    expect: deny
    rule: sizes.quota
