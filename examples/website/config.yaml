# yaml-language-server: $schema=schemas/config.json
listen: 127.0.0.1:8750

# Private servers, which start and end with the proxy.
postgres: {url: local}
redis: {url: local}

sites:
  demo:   # the first start gives the site of this id an account, `admin`
    name: The bakery
    root: sites/demo
    backends: [files, git, postgres, redis, commands, work]
    commands:
      preview:
        run: [python3, -m, http.server, 8000]
        port: 8000
