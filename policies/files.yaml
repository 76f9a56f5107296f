# yaml-language-server: $schema=../schemas/policy.json
# What the tools of the files backend are, and who may use them. A key's scopes narrow this further.

tools:
  - backend: files
    match: [list_files, read_file, read_asset]
    access: read
    arguments: {path: path}
  - backend: files
    match: [make_directory, delete_file]
    arguments: {path: path}
  - backend: files
    match: write_file
    arguments: {path: path, content: text}
  - backend: files
    match: write_asset
    arguments: {path: path, content: base64}
  - backend: files
    match: upload_files
    arguments: {files.path: path, files.content: base64}
  - backend: files
    match: move_file
    arguments: {source: path, destination: path}

rules:
  - id: files.use
    description: Agents work on the site's own files.
    tools: ["*"]
    when: {backend: files}
    effect: allow

  - id: files.delete
    control: always-approve
    tools: [delete_file, git_restore]
    when: [{backend: files}, {backend: git, arguments.remove_new: true}]
    effect: approve
    message: A person confirms every deletion.
