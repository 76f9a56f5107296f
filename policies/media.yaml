# yaml-language-server: $schema=../schemas/policy.json
# Large files come by upload and go by link. The rules for files, assets and the quota hold for both.

tools:
  - backend: files
    match: upload_media
    arguments: {path: path}
  - backend: files
    match: get_media_link
    access: read
    arguments: {path: path}

rules:
  - id: media.size
    control: media
    tools: [upload_media]
    when:
      backend: files
      arguments.size: {gt: 536870912} # 512 MB
    effect: deny
    message: The file is larger than may be uploaded. Without `?size=N`, the whole request counts as its size.
