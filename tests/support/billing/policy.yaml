origins: [https://app.example.com]      # beside the proxy's own; a request with no Origin header passes

lists:                                  # shared by all files, and by Rego as data.lists
  refunders: [finance, billing-bot]

tools:                                  # what a tool is; an upstream's own hints are not trusted
  - upstream: project                   # or backend: NAME; two entries that disagree do not load
    match: [read_text_file, read_multiple_files]
    feature: files                      # default: the upstream's name
    access: read                        # default: write
    arguments: {path: path, paths: path}   # kinds: path, sql, base64, rows, headers, url; {} says "none"
                                        # a paid tool also has cost: here

rules:
  - id: billing.use
    tools: ["*"]                        # globs; or resources:, prompts:, methods:; with none, all of the first three
    when: {upstream: billing}
    effect: allow

  - id: billing.large-refund
    description: A person confirms any refund over 500.
    control: web-approval               # free text; groups rules in the auditor's report
    tools: [refund]
    when:                               # all must hold; a list of such maps means "or"
      arguments.amount: {gt: 500}
    unless:
      principal.account: {in: {list: refunders}}
    effect: approve
    approvers: {when: {claims.groups: {any: leads}}, not_requester: true}   # optional
    message: Refunds over 500 need a person's approval.

  - id: project.no-secrets
    when:
      upstream: project
      facts.paths: {any: {glob: ["**/.env*", "**/*.pem"]}}
    effect: deny

  - id: billing.pace
    tools: [refund]
    limit: {calls: 60, per: 1h, by: account}
