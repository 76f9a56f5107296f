# yaml-language-server: $schema=../schemas/tests.json
# What happens over time: approvals, proposals, memos, Stop and the daily address.

now: "2027-03-01T09:00:00+09:00"
principals:
  agent: {}
  colleague: {}
  lead: {role: approver}
  admin: {role: admin, key: {kind: address}}

scenarios:
  - name: an approval lets one call run, once
    as: agent
    steps:
      - {call: delete_file, arguments: {path: old.html}, expect: approve, rule: files.delete}
      - {approved_by: agent, expect: refused}
      - {approved_by: lead, runs: 0}
      - {name: another account, again: true, as: colleague, expect: approve}
      - {name: another file, call: delete_file, arguments: {path: index.html}, expect: approve}
      - {call: delete_file, arguments: {path: old.html}, expect: allow}
      - {again: true, expect: approve, runs: 1}

  - name: a person has ten minutes to approve, and the agent ten more
    steps:
      - {call: delete_file, arguments: {path: old.html}, expect: approve}
      - wait: 10m
      - {approved_by: lead, expect: refused}
      - {again: true, expect: approve}
      - wait: 9m 59s
      - approved_by: lead
      - wait: 10m
      - {again: true, expect: approve}
      - approved_by: lead
      - wait: 9m 59s
      - {again: true, expect: allow, runs: 1}

  - name: a rejected call does not run
    steps:
      - {call: delete_file, arguments: {path: old.html}, expect: approve}
      - rejected_by: lead
      - {again: true, expect: deny, code: APPROVAL_REJECTED, runs: 0}

  - name: a proposal runs when a person applies it
    steps:
      - {call: restore_version, arguments: {documentId: d1, revision: 3, expectedRevision: 5}, expect: propose, runs: 0}
      - {applied_by: lead, runs: 1}
      - {applied_by: lead, expect: refused}
      - {again: true, expect: replayed, runs: 1}

  - name: the 61st memo of an hour waits, and a repeat is not counted
    steps:
      - call: write_plot_memo
        arguments: &memo {documentId: d1, cardId: c1, memo: Rain, expectedRevision: 1, idempotencyKey: first}
        expect: allow
      - {again: true, expect: replayed}
      - {again: true, arguments: {<<: *memo, idempotencyKey: {$unique: memo}}, repeat: 59, expect: allow}
      - wait: 20m
      - {again: true, expect: rate_limited, rule: documents.memos, retry_after: 40m, runs: 60}
      - wait: 40m
      - {again: true, expect: allow}

  - name: after a Stop, nothing changes until a person approves the next task
    as: agent
    steps:
      - {call: begin_work, arguments: {request: Fix the footer}, expect: allow}
      - {call: delete_file, arguments: {path: old.html}, expect: approve}
      - approved_by: lead
      - stop: agent
      - {again: true, expect: deny, rule: baseline.stopped}
      - {call: read_file, arguments: {path: index.html}, expect: allow}
      - {call: begin_work, arguments: {request: Only the links}, expect: approve, rule: baseline.resume}
      - approved_by: lead
      - {again: true, expect: allow}
      - {call: make_directory, arguments: {path: drafts}, expect: allow}
      - {name: the approval from before is void, call: delete_file, arguments: {path: old.html}, expect: approve}

  - name: a daily address ends with its day, or when it is reissued
    as: admin
    steps:
      - {call: list_files, expect: allow}
      - wait: 24h   # past midnight in any `timezone`
      - {again: true, expect: deny, code: MCP_ADDRESS_EXPIRED}
      - new_key: admin
      - {again: true, expect: allow}
      - revoke: admin
      - {again: true, expect: deny, code: MCP_ADDRESS_REVOKED_OR_INVALID}
