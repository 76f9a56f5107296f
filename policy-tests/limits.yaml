# yaml-language-server: $schema=../schemas/tests.json
tests:
  - name: reads are counted
    call: list_files
    expect: allow
    obligations:
      limit: {calls: 20000, per: 1h, by: account, each: feature}

  - name: writes are counted, more tightly
    call: make_directory
    arguments: {path: drafts}
    expect: allow
    obligations:
      limit: {calls: 5000, per: 1h, by: account, each: feature}

  - name: keeping a connection alive is not
    method: ping
    expect: allow
    obligations: {limit: false}

  - name: a limit grants nothing
    call: send
    upstream: newcomer
    expect: deny
    rule: default
