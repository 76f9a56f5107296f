principals:
  reader: {scopes: ["web:read"]}
tests:
  - name: a listed domain is fetched
    call: fetch
    upstream: web
    arguments: {url: "https://docs.python.org/3/"}
    expect: allow
    rule: web.fetch

  - name: in any letter case
    call: fetch
    upstream: web
    arguments: {url: "https://ModelContextProtocol.io/"}
    expect: allow
    rule: web.fetch

  - name: so is a subdomain that is listed
    call: fetch
    upstream: web
    arguments: {url: "https://blog.modelcontextprotocol.io/"}
    expect: allow
    rule: web.fetch

  - name: plain http is not
    call: fetch
    upstream: web
    arguments: {url: "http://docs.python.org:443/"}
    expect: deny
    rule: web.listed-domains

  - name: nor another port
    call: fetch
    upstream: web
    arguments: {url: "https://docs.python.org:8443/"}
    expect: deny
    rule: web.listed-domains

  - name: nor a name that only starts like a listed one
    call: fetch
    upstream: web
    arguments: {url: "https://docs.python.org.example.com/"}
    expect: deny
    rule: web.listed-domains

  - name: nor one that only ends like one
    call: fetch
    upstream: web
    arguments: {url: "https://notmodelcontextprotocol.io/"}
    expect: deny
    rule: web.listed-domains

  - name: nor an address
    call: fetch
    upstream: web
    arguments: {url: "https://127.0.0.1/"}
    expect: deny
    rule: web.listed-domains

  - name: a listed name as user info fools nothing
    call: fetch
    upstream: web
    arguments: {url: "https://docs.python.org@example.com/"}
    expect: deny
    rule: baseline.url

  - name: the prompt is no way around
    prompt: fetch
    upstream: web
    arguments: {url: "https://example.com/"}
    expect: deny
    rule: web.no-prompt

  - name: a tool that the server adds later is denied
    call: post
    upstream: web
    expect: deny
    rule: default

  - name: a key that only reads may fetch
    as: reader
    call: fetch
    upstream: web
    arguments: {url: "https://docs.python.org/3/"}
    expect: allow

  - name: another server's fetch gains nothing, and these denies are not about it
    call: fetch
    upstream: newcomer
    expect: deny
    rule: default

  - name: nor is the one on the prompt
    prompt: fetch
    upstream: newcomer
    expect: deny
    rule: default
