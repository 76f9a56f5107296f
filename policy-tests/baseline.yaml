# yaml-language-server: $schema=../schemas/tests.json
# The rules that ship inside Callgate, seen through this policy.

principals:
  agent: {scopes: ["*"]}
  reader: {scopes: ["files:read"]}
  editor: {scopes: [files]}
  accountant: {scopes: [billing]}
  expired: {key: {status: expired}}
  revoked: {key: {status: revoked}}
  stranger: {key: {status: invalid}}

tests:
  - name: a foreign origin is refused
    call: list_files
    http: {origin: "https://evil.example"}
    expect: deny
    rule: baseline.origin

  - name: a request for another host is refused
    call: list_files
    http: {host_allowed: false}
    expect: deny
    rule: baseline.host

  - name: only an active key gets in
    as: [expired, revoked, stranger]
    method: tools/list
    expect: deny
    rule: baseline.key

  - name: a scope for the feature covers reading
    as: [agent, reader, editor]
    call: read_file
    arguments: {path: notes.txt}
    expect: allow

  - name: a read scope, or another feature's, does not cover writing
    as: [reader, accountant]
    call: write_file
    arguments: {path: notes.txt, content: hello}
    expect: deny
    rule: baseline.scope

  - name: a path may not go up
    call: read_file
    arguments: {path: docs/../../config.yaml}
    expect: deny
    rule: baseline.path

  - name: a path may not be absolute
    call: read_file
    arguments: {path: /etc/passwd}
    expect: deny
    rule: baseline.path

  - name: two dots inside a name are fine
    call: read_file
    arguments: {path: notes..txt}
    expect: allow

  - name: any key may list
    as: accountant
    method: tools/list
    expect: allow
    rule: baseline.housekeeping

  - name: an upstream's tool is denied until a rule allows it, even with a built-in tool's name
    call: read_file
    upstream: newcomer
    arguments: {path: /srv/notes.txt}
    expect: deny
    rule: default

  - name: a server may not ask for sampling without a rule
    method: sampling/createMessage
    direction: server
    upstream: newcomer
    expect: deny
    rule: default
