# yaml-language-server: $schema=../schemas/policy.json
# Agents create and read works and write their memos. Any other change to a work is a proposal.

tools:
  - backend: documents
    match: list_documents
    access: read
    arguments: {}
  - backend: documents
    match: [read_document, list_plot_cards, list_canvas_nodes, list_memo_writes]
    access: read
    arguments: {documentId: name}
  - backend: documents
    match: create_document
    arguments: {}
  - backend: documents
    match: [propose_changes, restore_version, delete_document]
    arguments: {documentId: name}
  - backend: documents
    match: share_document
    arguments: {documentId: name, visibility: name}
  - backend: documents
    match: write_plot_memo
    arguments: {documentId: name, cardId: name}
  - backend: documents
    match: write_memo_node
    arguments: {documentId: name, nodeId: name}
  - backend: documents
    match: undo_memo_write
    arguments: {writeId: name}

rules:
  - id: documents.use
    description: Agents work on the site's own documents.
    tools: ["*"]
    when: {backend: documents}
    effect: allow

  - id: documents.propose
    control: propose-then-apply
    tools: [propose_changes, restore_version]
    when: {backend: documents}
    effect: propose
    message: A person applies every change to a work's content.

  - id: documents.memos
    description: Memos are written directly, once for each key, and not too often.
    control: direct-writes
    tools: [write_plot_memo, write_memo_node]
    when: {backend: documents}
    idempotency: required
    limit: {calls: 60, per: 1h, by: account}

  - id: documents.large-overwrite
    control: always-approve
    tools: [write_plot_memo, write_memo_node, undo_memo_write]
    when:
      backend: documents
      facts.overwritten_chars: {gte: 2000}
    effect: approve
    message: A person confirms before a long memo is overwritten.

  - id: documents.share
    control: always-approve
    tools: [share_document]
    when: {backend: documents}
    unless: {arguments.visibility: private}
    effect: approve
    message: A person confirms before a work can be read without signing in.

  - id: documents.delete
    control: always-approve
    tools: [delete_document]
    when: {backend: documents}
    effect: approve
    message: A person confirms every deletion.
