# yaml-language-server: $schema=../schemas/tests.json
tests:
  - name: stripping headers grants nothing by itself
    call: fetch
    upstream: newcomer
    arguments: {headers: {X-Forwarded-For: 10.0.0.1}}
    expect: deny
    rule: default
