rules:
  - {id: typo, efect: deny}
  - {id: typo, effect: block}
  - {effect: deny}
  - {id: idle, tools: [refund]}
  - {id: baseline.key, effect: allow}
  - {id: default, effect: allow}
  - {id: rego.error, effect: allow}
  - {id: twice, effect: deny, effect: allow}
  - {id: method, methods: [tools/cal], effect: deny}
  - {id: approvers, effect: allow, approvers: {when: {rol: admin}}}
  - {id: globs, tools: ["[a", "{a, b}"], strip_headers: "[z-a]"}
  - {id: tool, tools: [delete_fle], when: {backend: files}, effect: deny}
  - {id: argument, tools: [move_file], when: {backend: files, arguments.path: a}, effect: deny}
  - {id: pace, limit: {calls: 60, per: hour}}
  - {id: mask, redact: [{regex: "(?=a)"}]}
  - id: commas
    tools: refund, transfer
    when:
    effect: deny
