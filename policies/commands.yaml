# yaml-language-server: $schema=../schemas/policy.json
# The commands that config.yaml names. They are given only the files that `read_file` would be allowed to read.

tools:
  - backend: commands
    match: [list_commands, get_preview]
    access: read
    arguments: {}
  - backend: commands
    match: [build_site, deploy_site, start_preview, stop_preview]
    arguments: {}

rules:
  - id: commands.use
    description: Agents run the commands that an operator has named.
    control: site-commands
    tools: ["*"]
    when: {backend: commands}
    effect: allow

  - id: commands.deploy
    control: site-commands
    tools: [deploy_site]
    when: {backend: commands}
    effect: approve
    message: A person confirms every deployment.
