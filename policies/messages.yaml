# yaml-language-server: $schema=../schemas/policy.json
# Messages to a site's people, and private memos. The key decides whose they are, and no rule can change that.

tools:
  - backend: messages
    match: [list_recipients, list_messages, list_memos]
    access: read
    arguments: {}
  - backend: messages
    match: send_message
    arguments: {to: name}
  - backend: messages
    match: create_memo
    arguments: {}
  - backend: messages
    match: delete_memo
    arguments: {memoId: name}

rules:
  - id: messages.use
    description: Agents write to the site's administrators and owners, and keep memos.
    control: account-messages
    tools: ["*"]
    when: {backend: messages}
    effect: allow

  - id: messages.pace
    description: No account floods a person's mailbox.
    control: rate-limits
    tools: [send_message, create_memo]
    when: {backend: messages}
    limit: {calls: 60, per: 1h, by: account, each: tool}

  - id: messages.delete
    control: always-approve
    tools: [delete_memo]
    when: {backend: messages}
    effect: approve
    message: A person confirms every deletion.
