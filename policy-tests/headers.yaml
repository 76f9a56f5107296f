# yaml-language-server: $schema=../schemas/tests.json
# The rule covers every tool, so any allowed call shows what it strips.
tests:
  - name: an agent cannot claim another host
    call: list_files
    expect: allow
    strips: [Host, X-Host, X-Forwarded-Host, X-Original-URL]

  - name: nor another client address
    call: list_files
    expect: allow
    strips:
      - Forwarded
      - Forwarded-For
      - X-Forwarded
      - X-Forwarded-For
      - X-Real-IP
      - X-Originating-IP
      - X-Remote-Addr
      - X-Envoy-External-Address
      - X-AppEngine-User-IP
      - CF-Connecting-IP
      - CF-Connecting-IPv6
      - CF-Pseudo-IPv4
      - True-Client-IP
      - X-Azure-ClientIP

  - name: letter case and underscores hide nothing
    call: list_files
    expect: allow
    strips: [HOST, x-FORWARDED-for, X_Real_IP]

  - name: everyday headers pass
    call: list_files
    expect: allow
    keeps: [Accept, Authorization, Content-Type, User-Agent, X-Request-Id]

  - name: stripping headers grants nothing by itself
    call: fetch
    upstream: newcomer
    expect: deny
    rule: default
