now: 2027-03-01T09:00:00+09:00
principals:
  agent: {account: support, scopes: ["*"]}
tests:
  - name: a large refund waits for a person
    as: agent                 # or a list: the test runs for each
    call: refund
    upstream: billing
    arguments: {amount: 501}
    expect: approve           # allow | deny | approve | propose
    rule: billing.large-refund
