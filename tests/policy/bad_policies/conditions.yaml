lists: {refunders: [finance]}
rules:
  - id: mistakes
    effect: deny
    when:
      principal.acount: ann
      contexts.labels: {any: a}
      arguments.files[0]: a
      principal.role: admn
      principal.account: {in: {list: refunder}}
      facts.paths: {glob: "**/.env"}
      facts.extensions: {any: .exe}
      facts.bytes: "600"
      http.client_ip: {cidr: 10.0.0.1/8}
      now: {during: {zone: Europe/Pariss}}
      arguments.a: {greater: 5}
      arguments.b: {gt: "5"}
      arguments.c: [a, b]
      arguments.d: {matches: "(a"}
      arguments.e: {optional: true}
      arguments.f: {under: /srv/**}
      arguments.g: no
      arguments.h: {glob: “**/.env”}
      arguments.i:
        in: ann, bob
    unless:
      facts.paths: {any: {glob: 'secrets\keys'}}
