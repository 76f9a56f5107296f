# yaml-language-server: $schema=../schemas/tests.json
principals:
  watcher: {scopes: ["work:read"]}
tests:
  - name: an agent begins a task without waiting for anyone
    call: begin_work
    arguments: {request: Fix the footer}
    expect: allow
    rule: work.use

  - name: and ends it
    call: finish_work
    context: {work: {active: true}}
    expect: allow

  - name: a ping is a read
    as: watcher
    call: ping
    expect: allow

  - name: beginning is a write
    as: watcher
    call: begin_work
    arguments: {request: Fix the footer}
    expect: deny
    rule: baseline.scope

  - name: after a Stop, a change is refused
    call: write_file
    arguments: {path: a.txt, content: a}
    context: {work: {stopped: true}}
    expect: deny
    rule: baseline.stopped

  - name: on an upstream too
    call: send
    upstream: newcomer
    context: {work: {stopped: true}}
    expect: deny
    rule: baseline.stopped

  - name: but a read is not
    call: read_file
    arguments: {path: a.txt}
    context: {work: {stopped: true}}
    expect: allow

  - name: and the next task waits for a person
    call: begin_work
    arguments: {request: Try again}
    context: {work: {stopped: true}}
    expect: approve
    rule: baseline.resume
