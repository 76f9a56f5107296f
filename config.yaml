# yaml-language-server: $schema=schemas/config.json
# Relative paths start at this file.
listen: 127.0.0.1:8750
# public_url: https://mcp.example.com   # required unless listening on loopback
state_dir: .callgate
policies: policies

# The keys of a client's mcpServers block. ${NAME} reads the environment, then .env beside this file.
# An upstream's tools are denied until a rule in policies/ allows them.
upstreams:
#  billing:
#    url: https://billing.internal/mcp
#    headers: {Authorization: "Bearer ${BILLING_TOKEN}"}
#  project:
#    command: npx
#    args: [-y, "@modelcontextprotocol/server-filesystem", /srv/project]
#    prefix: project_

# Servers for the `postgres` and `redis` backends: a URL, or `local` to run a private one from this machine's programs.
# postgres: {url: local}
# redis: {url: local}

sites:
  demo:
    name: Demo site
    root: sites/demo
    upstreams: []
    # The other backends are git, postgres, redis, settings, service, commands, documents and messages.
    # Keep `work` with postgres or redis, and `files` with commands.
    backends: [files, work]
    # For the `service` and `commands` backends:
    # service: {port: 8000}
    # commands:
    #   preview: {run: [python3, -m, http.server, 8000], port: 8000}
