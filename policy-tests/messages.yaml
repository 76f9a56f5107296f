# yaml-language-server: $schema=../schemas/tests.json
principals:
  reader: {scopes: ['messages:read']}
tests:
  - name: messages are counted
    call: send_message
    arguments: {to: ana, text: Done}
    obligations: {limit: {calls: 60, per: 1h, by: account, each: tool}}
    expect: allow
    rule: messages.use

  - name: and so are memos
    call: create_memo
    obligations: {limit: {calls: 60, per: 1h, by: account, each: tool}}
    expect: allow

  - name: deleting a memo needs a person
    call: delete_memo
    expect: approve
    rule: messages.delete

  - name: list_recipients is a read
    call: list_recipients
    as: reader
    expect: allow

  - name: list_messages is a read
    call: list_messages
    as: reader
    expect: allow

  - name: list_memos is a read
    call: list_memos
    as: reader
    expect: allow

  - name: send_message is a write
    call: send_message
    as: reader
    expect: deny
    rule: baseline.scope

  - name: create_memo is a write
    call: create_memo
    as: reader
    expect: deny
    rule: baseline.scope

  - name: delete_memo is a write
    call: delete_memo
    as: reader
    expect: deny
    rule: baseline.scope

  - name: send_message may fill the quota
    call: send_message
    facts: {storage_bytes: 1073741824, added_bytes: 1}
    expect: allow

  - name: but not pass it
    call: send_message
    facts: {storage_bytes: 1073741825, added_bytes: 1}
    expect: deny
    rule: sizes.quota-of-writing

  - name: create_memo may fill the quota
    call: create_memo
    facts: {storage_bytes: 1073741824, added_bytes: 1}
    expect: allow

  - name: but not pass it
    call: create_memo
    facts: {storage_bytes: 1073741825, added_bytes: 1}
    expect: deny
    rule: sizes.quota-of-writing

  - name: an upstream's tool of the same name gains nothing
    call: send_message
    upstream: newcomer
    expect: deny
    rule: default
