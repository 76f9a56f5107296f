# yaml-language-server: $schema=../schemas/tests.json
principals:
  reader: {scopes: ["service:read"]}
tests:
  - {name: a GET by read_service is a read, as: reader, call: read_service, expect: allow, rule: service.use}
  - {name: request_service is a write, as: reader, call: request_service, expect: deny, rule: baseline.scope}
  - name: a POST needs nobody, and cannot claim another address
    call: request_service
    arguments: {method: POST, path: /items}
    expect: allow
    strips: [Host, X-Forwarded-For]
  - name: a DELETE waits for a person
    call: request_service
    arguments: {method: DELETE, path: /items/1}
    expect: approve
    rule: service.delete
  - name: a header cannot hide another in a read
    call: read_service
    arguments: {headers: {Accept: "*/*\r\nX-Real-IP: 192.0.2.1"}}
    expect: deny
    rule: baseline.content
  - name: nor in a write
    call: request_service
    arguments: {headers: {Accept: "*/*\r\nX-Real-IP: 192.0.2.1"}}
    expect: deny
    rule: baseline.content
  - name: an upstream's tool of that name inherits nothing
    call: request_service
    upstream: newcomer
    expect: deny
    rule: default
