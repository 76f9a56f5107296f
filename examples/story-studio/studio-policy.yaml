# The illustrator's rules. The starter policy's `limits.spending` asks a person before every call that has a price.

tools:
  - {upstream: illustrator, match: quote_batch, access: read, arguments: {}}
  - {upstream: illustrator, match: illustrate_batch, arguments: {}, cost: {quote: quote_batch}}

rules:
  - id: studio.illustrate
    tools: [quote_batch, illustrate_batch]
    when: {upstream: illustrator}
    effect: allow

  - id: studio.batch-size
    tools: [illustrate_batch]
    when: {upstream: illustrator, arguments.scenes: {length: {gt: 4}}}
    effect: deny
    message: A batch has at most 4 scenes.
