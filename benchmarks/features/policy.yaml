# Loaded beside the starter policy, for the rows on doors and gates.

tools:
  - {upstream: notes, match: read_note, arguments: {path: path}, cost: 3}
  - {upstream: notes, match: write_note, arguments: {path: path, content: text}}
  - {upstream: notes, match: compare_notes, access: read, arguments: {path: path}}

rules:
  - id: notes.use
    tools: ["*"]
    when: {upstream: notes, facts.paths: {all: {under: /srv/project}}}
    effect: allow

  - id: notes.ask
    tools: [write_note]
    when: {upstream: notes, facts.paths: {any: {under: /srv/project/asked}}}
    effect: approve

  - id: notes.once
    tools: [write_note]
    when: {upstream: notes, facts.paths: {any: {under: /srv/project/once}}}
    idempotency: required
