# yaml-language-server: $schema=../schemas/policy.json
# The tools with which an agent says what it is working on. What a Stop does is in the baseline.

tools:
  - backend: work
    match: [begin_work, finish_work]
    arguments: {}
  - backend: work
    match: ping
    access: read
    arguments: {}

rules:
  - id: work.use
    description: Agents announce their tasks, so that people can follow and stop them.
    control: work-status
    tools: ["*"]
    when: {backend: work}
    effect: allow
