rules:
  - id: a
    tools: [*]
