# The baseline always loads. No policy file can shadow or override it.
# The first three rules also run on their own, before a request's body is read.

rules:
  - id: baseline.host
    control: origin
    methods: ["*"]
    unless: {http.host_allowed: true}
    effect: deny
    message: The Host header does not name this proxy. Use its own address, or set `public_url` in its config.

  - id: baseline.origin
    control: origin
    methods: ["*"]
    unless: {http.origin_allowed: true}
    effect: deny
    message: Requests from this Origin are not allowed. An operator can add it to `origins` in the policy.

  - id: baseline.key
    control: connection-keys
    methods: ["*"]
    unless: {principal.key.status: active}
    effect: deny
    message: The key is not valid for this site.

  - id: baseline.scope
    control: feature-scopes
    methods: ["*"]
    when: {direction: client}
    unless: {tool.in_scope: true}
    effect: deny
    message: "This key's scopes do not cover the call. It needs the scope:"
    detail: tool.feature

  - id: baseline.stopped
    control: stop-button
    methods: ["*"]
    when: {direction: client, tool.access: write, context.work.stopped: true}
    unless: [{backend: work}, {principal.key.kind: console}]
    effect: deny
    message: >-
      A person has stopped this account's work on this site, and cancelled its task. Tell the user, and do not go on
      with it. For a new request, call `begin_work`, which a person must approve. If there is no such tool, they
      can let the account resume in the console.

  - id: baseline.resume
    control: stop-button
    tools: [begin_work]
    when: {backend: work, context.work.stopped: true}
    effect: approve
    message: A person stopped this account's work, so a person must approve its next task.

  - id: baseline.path
    control: path-confinement
    when: {facts.invalid.path: {present: true}}
    effect: deny
    message: "The path is refused:"
    detail: facts.invalid.path

  - id: baseline.url
    when: {facts.invalid.url: {present: true}}
    effect: deny
    message: "The URL is refused:"
    detail: facts.invalid.url

  - id: baseline.sql
    when: {facts.invalid.sql: {present: true}}
    effect: deny
    message: "The SQL is refused:"
    detail: facts.invalid.sql

  - id: baseline.content
    when: {facts.invalid.content: {present: true}}
    effect: deny
    message: "An argument is not what its declaration says:"
    detail: facts.invalid.content

  - id: baseline.housekeeping
    description: What keeps a connection working, and shows or changes nothing by itself.
    methods:
      - initialize
      - server/discover
      - ping
      - tools/list
      - prompts/list
      - resources/list
      - resources/templates/list
      - subscriptions/listen
      - tasks/list
      - logging/setLevel
      - notifications/initialized
      - notifications/cancelled
      - notifications/progress
      - notifications/message
      - notifications/subscriptions/acknowledged
      - notifications/elicitation/complete
      - notifications/{tools,prompts,resources,roots}/list_changed
    effect: allow
