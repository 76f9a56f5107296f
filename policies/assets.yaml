# yaml-language-server: $schema=../schemas/policy.json
# Binary files skip the lint that text gets, so only these kinds may come and go as binary.
# renames.rego keeps a rename from getting round this. SVG can carry script, so it is written as text.

lists:
  asset_extensions: [
    png, jpg, jpeg, gif, webp, avif, bmp, ico, tif, tiff, heic,
    woff, woff2, ttf, otf, eot,
    pdf,
    mp3, wav, ogg, oga, opus, flac, m4a, aac,
    mp4, m4v, webm, mov, ogv, mkv, avi,
  ]

rules:
  - id: assets.extensions
    control: binary-assets
    tools: [read_asset, write_asset, upload_files, upload_media, get_media_link]
    when: {backend: files}
    unless:
      facts.extensions: {all: {in: {list: asset_extensions}}}
    effect: deny
    message: Assets are images, fonts, PDF, audio and video. For text, use read_file and write_file.
