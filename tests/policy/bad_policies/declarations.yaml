origins: [https://app.example.com/login, "*", "http://[:::]"]
tools:
  - {match: a}
  - {upstream: up, match: b, access: readonly, arguments: {query: cql, p: {kind: path, base: srv}}}
  - {upstream: up, match: c, price: 5}
  - {upstream: up, match: d, arguments: {u: {kind: url, base: /srv}}}
  - {backend: files, match: read_fle}
  - {backend: files, match: read_file, arguments: {pth: path}}
