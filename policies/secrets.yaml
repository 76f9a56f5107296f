# yaml-language-server: $schema=../schemas/policy.json
# Files that hold credentials are closed to agents, at any depth and in any letter case.
# To close them on an upstream too, declare its path arguments and write a rule like the first.

lists:
  secret_files:
    - "**/.env*"
    - "**/.env/**"
    - "**/*.{pem,key,p12,pfx}"
    - "**/id_{rsa,dsa,ecdsa,ed25519}"
    - "**/.{ssh,aws,gnupg,kube}/**"
    - "**/.{netrc,npmrc,pypirc,pgpass,git-credentials}"

rules:
  - id: files.no-secrets
    control: secret-files
    when:
      backend: {in: [files, git]}
      facts.paths: {any: {glob: {list: secret_files}}}
    effect: deny
    message: This file may hold secrets, so agents can neither read nor change it.

  - id: files.no-git
    control: path-confinement
    when:
      backend: files
      facts.paths: {any: {glob: "**/.git/**"}}
    effect: deny
    message: The `.git` folder is closed to the file tools.
