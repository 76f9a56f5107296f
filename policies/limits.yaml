# yaml-language-server: $schema=../schemas/policy.json
# How fast an account may go, and what it may spend. These grant nothing, and hold for upstreams too.

rules:
  - id: limits.reads
    description: Each feature has an hourly limit for an account's reads.
    control: rate-limits
    when: {tool.access: read}
    limit: {calls: 20000, per: 1h, by: account, each: feature}

  - id: limits.writes
    description: Each feature has an hourly limit for an account's writes.
    control: rate-limits
    when: {tool.access: write}
    limit: {calls: 5000, per: 1h, by: account, each: feature}

  - id: limits.spending
    control: always-approve
    tools: ["*"]
    when:
      tool.paid: true
      facts.quote: {gt: 0}
    effect: approve
    message: A person confirms every call that spends credits.
