site: demo
principals:
  editor: {role: approver}

tests:
  - name: a quote is free
    call: quote_batch
    upstream: illustrator
    arguments: {scenes: [a, b]}
    expect: allow

  - name: a batch of four waits for a person
    call: illustrate_batch
    upstream: illustrator
    arguments: {scenes: [a, b, c, d], ink: sea}
    facts: {quote: 20}
    expect: approve
    rule: limits.spending

  - name: a batch of five is refused
    call: illustrate_batch
    upstream: illustrator
    arguments: {scenes: [a, b, c, d, e], ink: sea}
    facts: {quote: 25}
    expect: deny
    rule: studio.batch-size

scenarios:
  - name: an approval pays for that batch, once
    steps:
      - grant: 100
      - &two_scenes
        call: illustrate_batch
        upstream: illustrator
        arguments: {scenes: [a, b], ink: sea, maxCredits: 20}
        facts: {quote: 10}
        expect: approve
      - approved_by: editor
      # One more scene is another request, even at the same price.
      - {again: true, arguments: {scenes: [a, b, c], ink: sea, maxCredits: 20}, expect: approve, runs: 0}
      - {again: true, arguments: {scenes: [a, b], ink: sea, maxCredits: 20}, expect: allow, balance: 90}
      - {again: true, expect: approve, runs: 1}

  - name: a new price needs a new approval
    steps:
      - grant: 100
      - *two_scenes
      - approved_by: editor
      - {again: true, facts: {quote: 12}, expect: approve, runs: 0, balance: 100}
      - {again: true, facts: {quote: 21}, expect: deny, code: OVER_MAX_CREDITS}

  - name: a batch that fails costs nothing
    steps:
      - grant: 100
      - *two_scenes
      - approved_by: editor
      - {again: true, tool_fails: true, expect: fail, runs: 1, balance: 100}
