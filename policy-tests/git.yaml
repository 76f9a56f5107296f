# yaml-language-server: $schema=../schemas/tests.json
principals:
  reader: {scopes: ["git:read"]}
  editor: {scopes: [files]}
tests:
  - {name: a reader sees the status, as: reader, call: git_status, expect: allow, rule: git.use}
  - {name: and differences, as: reader, call: git_diff, expect: allow, rule: git.use}
  - {name: and the log, as: reader, call: git_log, expect: allow, rule: git.use}
  - {name: and a commit, as: reader, call: git_show, arguments: {path: index.html}, expect: allow, rule: git.use}
  - {name: a reader cannot commit, as: reader, call: git_commit, arguments: {message: a}, expect: deny, rule: baseline.scope}
  - {name: a key for files has no Git, as: editor, call: git_log, expect: deny, rule: baseline.scope}
  - {name: an agent commits, call: git_commit, arguments: {message: a}, expect: allow, rule: git.use}
  - name: and restores
    call: git_restore
    arguments: {commit: &hash a3f1c0de5b7e49d28c6f0a1b2c3d4e5f60718293, confirm: true}
    expect: allow
    rule: git.restore
  - name: a restore that deletes waits for a person
    call: git_restore
    arguments: {commit: *hash, confirm: true, remove_new: true}
    expect: approve
    rule: files.delete
  - name: a restore stays in the site
    call: git_restore
    arguments: {commit: *hash, confirm: true, path: ../other}
    expect: deny
    rule: baseline.path
  - {name: a secret is not shown, call: git_show, arguments: {path: .env}, expect: deny, rule: files.no-secrets}
  - {name: nor committed, call: git_commit, arguments: {message: a, path: a.pem}, expect: deny, rule: files.no-secrets}
  - name: a commit may fill the quota
    call: git_commit
    arguments: {message: a}
    facts: {added_bytes: 1, storage_bytes: 1073741824}
    expect: allow
  - name: but not pass it
    call: git_commit
    arguments: {message: a}
    facts: {added_bytes: 1, storage_bytes: 1073741825}
    expect: deny
    rule: sizes.quota
  - name: nor may a restore
    call: git_restore
    arguments: {commit: *hash, confirm: true}
    facts: {added_bytes: 1, storage_bytes: 1073741825}
    expect: deny
    rule: sizes.quota
  - {name: an upstream's log gains nothing, call: git_log, upstream: newcomer, expect: deny, rule: default}
  - {name: nor does its restore, call: git_restore, upstream: newcomer, expect: deny, rule: default}
