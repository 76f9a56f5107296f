# yaml-language-server: $schema=../schemas/policy.json
# A site's settings. No rule can make a secret readable.

tools:
  - backend: settings
    match: get_settings
    access: read
    arguments: {}
  - backend: settings
    match: update_settings
    arguments: {}

rules:
  - id: settings.use
    description: Agents read plain settings, and set those and secrets.
    control: secret-settings
    tools: ["*"]
    when: {backend: settings}
    effect: allow

  - id: settings.remove
    control: always-approve
    tools: [update_settings]
    when:
      backend: settings
      arguments.remove: {length: {gt: 0}}
    effect: approve
    message: A person confirms the removal of a setting.
