# yaml-language-server: $schema=../schemas/tests.json
tests:
  - {name: the root can be listed, call: list_files, expect: allow, rule: files.use}
  - {name: a file can be read, call: read_file, arguments: {path: src/app.py}, expect: allow}
  - {name: a file can be written, call: write_file, arguments: {path: index.html, content: Hello}, expect: allow}
  - {name: a folder can be made, call: make_directory, arguments: {path: docs}, expect: allow}
  - {name: a file can be moved, call: move_file, arguments: {source: a.txt, destination: docs/a.md}, expect: allow}
  - {name: deleting waits for a person, call: delete_file, arguments: {path: a.txt}, expect: approve, rule: files.delete}
