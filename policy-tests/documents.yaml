# yaml-language-server: $schema=../schemas/tests.json
principals:
  reader: {scopes: ['documents:read']}
tests:
  - name: a new document needs no approval
    call: create_document
    arguments: {title: The harbour}
    expect: allow
    rule: documents.use

  - name: a change is a proposal
    call: propose_changes
    arguments: {title: The port}
    expect: propose
    rule: documents.propose

  - name: and so is going back to an earlier version
    call: restore_version
    expect: propose
    rule: documents.propose

  - name: write_plot_memo is direct, once for a key, and counted
    call: write_plot_memo
    obligations: {idempotency: required, limit: {calls: 60, per: 1h, by: account}}
    expect: allow

  - name: write_memo_node is direct, once for a key, and counted
    call: write_memo_node
    obligations: {idempotency: required, limit: {calls: 60, per: 1h, by: account}}
    expect: allow

  - name: an undo needs no key
    call: undo_memo_write
    obligations: {idempotency: false}
    expect: allow

  - name: write_plot_memo may overwrite 1,999 characters
    call: write_plot_memo
    facts: {overwritten_chars: 1999}
    expect: allow

  - name: but 2,000 need a person
    call: write_plot_memo
    facts: {overwritten_chars: 2000}
    expect: approve
    rule: documents.large-overwrite

  - name: write_memo_node may overwrite 1,999 characters
    call: write_memo_node
    facts: {overwritten_chars: 1999}
    expect: allow

  - name: but 2,000 need a person
    call: write_memo_node
    facts: {overwritten_chars: 2000}
    expect: approve
    rule: documents.large-overwrite

  - name: undo_memo_write may overwrite 1,999 characters
    call: undo_memo_write
    facts: {overwritten_chars: 1999}
    expect: allow

  - name: but 2,000 need a person
    call: undo_memo_write
    facts: {overwritten_chars: 2000}
    expect: approve
    rule: documents.large-overwrite

  - name: other tools overwrite no memo
    call: create_document
    facts: {overwritten_chars: 2000}
    expect: allow

  - name: going unlisted needs a person
    call: share_document
    arguments: {visibility: unlisted}
    expect: approve
    rule: documents.share

  - name: going public needs a person
    call: share_document
    arguments: {visibility: public}
    expect: approve
    rule: documents.share

  - name: going private does not
    call: share_document
    arguments: {visibility: private}
    expect: allow

  - name: deleting needs a person
    call: delete_document
    expect: approve
    rule: documents.delete

  - name: list_documents is a read
    call: list_documents
    as: reader
    expect: allow

  - name: read_document is a read
    call: read_document
    as: reader
    expect: allow

  - name: list_plot_cards is a read
    call: list_plot_cards
    as: reader
    expect: allow

  - name: list_canvas_nodes is a read
    call: list_canvas_nodes
    as: reader
    expect: allow

  - name: list_memo_writes is a read
    call: list_memo_writes
    as: reader
    expect: allow

  - name: create_document is a write
    call: create_document
    as: reader
    expect: deny
    rule: baseline.scope

  - name: propose_changes is a write
    call: propose_changes
    as: reader
    expect: deny
    rule: baseline.scope

  - name: restore_version is a write
    call: restore_version
    as: reader
    expect: deny
    rule: baseline.scope

  - name: write_plot_memo is a write
    call: write_plot_memo
    as: reader
    expect: deny
    rule: baseline.scope

  - name: write_memo_node is a write
    call: write_memo_node
    as: reader
    expect: deny
    rule: baseline.scope

  - name: undo_memo_write is a write
    call: undo_memo_write
    as: reader
    expect: deny
    rule: baseline.scope

  - name: share_document is a write
    call: share_document
    as: reader
    expect: deny
    rule: baseline.scope

  - name: delete_document is a write
    call: delete_document
    as: reader
    expect: deny
    rule: baseline.scope

  - name: create_document may fill the quota
    call: create_document
    facts: {storage_bytes: 1073741824, added_bytes: 1}
    expect: allow

  - name: but not pass it
    call: create_document
    facts: {storage_bytes: 1073741825, added_bytes: 1}
    expect: deny
    rule: sizes.quota-of-writing

  - name: propose_changes may fill the quota
    call: propose_changes
    facts: {storage_bytes: 1073741824, added_bytes: 1}
    expect: propose

  - name: but not pass it
    call: propose_changes
    facts: {storage_bytes: 1073741825, added_bytes: 1}
    expect: deny
    rule: sizes.quota-of-writing

  - name: restore_version may fill the quota
    call: restore_version
    facts: {storage_bytes: 1073741824, added_bytes: 1}
    expect: propose

  - name: but not pass it
    call: restore_version
    facts: {storage_bytes: 1073741825, added_bytes: 1}
    expect: deny
    rule: sizes.quota-of-writing

  - name: write_plot_memo may fill the quota
    call: write_plot_memo
    facts: {storage_bytes: 1073741824, added_bytes: 1}
    expect: allow

  - name: but not pass it
    call: write_plot_memo
    facts: {storage_bytes: 1073741825, added_bytes: 1}
    expect: deny
    rule: sizes.quota-of-writing

  - name: write_memo_node may fill the quota
    call: write_memo_node
    facts: {storage_bytes: 1073741824, added_bytes: 1}
    expect: allow

  - name: but not pass it
    call: write_memo_node
    facts: {storage_bytes: 1073741825, added_bytes: 1}
    expect: deny
    rule: sizes.quota-of-writing

  - name: a repeat adds nothing, so a full site answers it
    call: write_plot_memo
    facts: {storage_bytes: 1073741825, added_bytes: 0}
    expect: allow

  - name: a full site can still undo
    call: undo_memo_write
    facts: {storage_bytes: 1073741825, added_bytes: 1}
    expect: allow

  - name: an upstream's tool of the same name gains nothing
    call: write_plot_memo
    upstream: newcomer
    expect: deny
    rule: default
