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

  - name: spending a single credit waits for a person
    call: render
    upstream: newcomer
    suppose: {allowed: true, cost: 1}
    expect: approve
    rule: limits.spending

  - name: a paid tool's free call does not
    call: render
    upstream: newcomer
    suppose: {allowed: true, cost: 0}
    expect: allow

scenarios:
  - name: read 20,001 of an hour is refused
    steps:
      - {call: list_files, repeat: 20000, expect: allow}
      - {again: true, expect: rate_limited, rule: limits.reads, retry_after: 1h}
      - {name: writes are counted apart, call: make_directory, arguments: {path: drafts}, expect: allow}
      - wait: 1h
      - {call: list_files, expect: allow, runs: 20002}

  - name: write 5,001 of an hour is refused
    steps:
      - {call: make_directory, arguments: {path: drafts}, repeat: 5000, expect: allow}
      - wait: 59m
      - {again: true, expect: rate_limited, rule: limits.writes, retry_after: 1m}
      - {name: so are features, call: create_memo, arguments: {text: Later}, expect: allow}
      - wait: 1m
      - {call: make_directory, arguments: {path: drafts}, expect: allow}
