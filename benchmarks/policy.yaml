# Loaded beside the starter policy: what an operator would write for the benchmark's upstream.

tools:
  - upstream: notes
    match: "read_*"
    access: read
    arguments: {path: path}
  - upstream: notes
    match: compare_notes
    access: read
    arguments: {path: path, other: path}
  - upstream: notes
    match: write_note
    arguments: {path: path, content: text}

rules:
  - id: notes.use
    tools: ["*"]
    when:
      upstream: notes
      facts.paths: {all: {under: /srv/project}}
    effect: allow

  - id: notes.no-secrets
    when:
      upstream: notes
      facts.paths: {any: {glob: {list: secret_files}}}
    effect: deny
