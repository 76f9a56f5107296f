listen: 127.0.0.1:8750
public_url: https://mcp.example.com   # all links and redirects; required unless listening on loopback
state_dir: .callgate                  # mode 0700; SQLite lives here unless state.url names PostgreSQL
policies: policies
upstreams:                            # the keys of a client's mcpServers block, so that one can be pasted
  billing:
    url: https://billing.internal/mcp
    headers: {Authorization: "Bearer ${BILLING_TOKEN}"}
  notes:
    command: npx
    args: [-y, "@modelcontextprotocol/server-memory"]
    prefix: notes_                    # optional; without it, names pass unchanged
    pin: false                        # optional; trust this server to change its tools
sites:                                # a site is a tenant: its own address, keys, folder, database and prefix
  demo:
    name: Demo site
    root: sites/demo                  # needed only by backends that touch files
    backends: [files]                 # files git settings service commands postgres redis documents messages work
    upstreams: [billing, notes]
