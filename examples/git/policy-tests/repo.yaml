now: 2027-03-01T09:00:00+09:00 # a Monday
principals:
  ann: {account: ann}
  ann-reading: {account: ann, scopes: ["repo:read"]}
  sam: {account: sam}
tests:
  - name: a developer commits, on a Sunday too
    as: ann
    now: 2027-03-07T03:00:00+09:00
    call: git_commit
    upstream: repo
    arguments: {repo_path: /srv/repo, message: Fix}
    expect: allow
    rule: repo.developers

  - name: but in no other repository
    as: ann
    call: git_commit
    upstream: repo
    arguments: {repo_path: /srv/repo/vendor, message: Fix}
    expect: deny
    rule: default

  - name: a developer stages named files
    as: ann
    call: git_add
    upstream: repo
    arguments: {repo_path: /srv/repo, files: [README.md, src/app.py]}
    expect: allow
    rule: repo.developers

  - name: but not everything
    as: ann
    call: git_add
    upstream: repo
    arguments: {repo_path: /srv/repo, files: ["."]}
    expect: deny
    rule: repo.named-files

  - name: nor a pattern
    as: ann
    call: git_add
    upstream: repo
    arguments: {repo_path: /srv/repo, files: ["*.py"]}
    expect: deny
    rule: repo.named-files

  - name: nor a secret among others
    as: ann
    call: git_add
    upstream: repo
    arguments: {repo_path: /srv/repo, files: [README.md, .env]}
    expect: deny
    rule: repo.named-files

  - name: a reset waits for a person
    as: ann
    call: git_reset
    upstream: repo
    arguments: {repo_path: /srv/repo}
    expect: approve
    rule: repo.rewinding

  - name: so does a checkout
    as: ann
    call: git_checkout
    upstream: repo
    arguments: {repo_path: /srv/repo, branch_name: main}
    expect: approve
    rule: repo.rewinding

  - name: support reads from nine o'clock
    as: sam
    call: git_log
    upstream: repo
    arguments: {repo_path: /srv/repo}
    expect: allow
    rule: repo.support

  - name: not a minute before
    as: sam
    now: 2027-03-01T08:59:00+09:00
    call: git_log
    upstream: repo
    arguments: {repo_path: /srv/repo}
    expect: deny
    rule: default

  - name: until just before six
    as: sam
    now: 2027-03-05T17:59:00+09:00
    call: git_log
    upstream: repo
    arguments: {repo_path: /srv/repo}
    expect: allow
    rule: repo.support

  - name: not at six
    as: sam
    now: 2027-03-05T18:00:00+09:00
    call: git_log
    upstream: repo
    arguments: {repo_path: /srv/repo}
    expect: deny
    rule: default

  - name: nor on a Saturday
    as: sam
    now: 2027-03-06T12:00:00+09:00
    call: git_log
    upstream: repo
    arguments: {repo_path: /srv/repo}
    expect: deny
    rule: default

  - name: support never writes
    as: sam
    call: git_commit
    upstream: repo
    arguments: {repo_path: /srv/repo, message: Fix}
    expect: deny
    rule: default

  - name: anyone else gets nothing
    call: git_log
    upstream: repo
    arguments: {repo_path: /srv/repo}
    expect: deny
    rule: default

  - name: a tool that the server adds later is denied
    as: ann
    call: git_push
    upstream: repo
    arguments: {repo_path: /srv/repo}
    expect: deny
    rule: default

  - name: support has every tool that reads
    as: sam
    each: {call: [git_status, git_diff_unstaged, git_diff_staged, git_diff, git_show, git_branch]}
    upstream: repo
    arguments: {repo_path: /srv/repo/}
    expect: allow
    rule: repo.support

  - name: but in no other repository
    as: sam
    call: git_log
    upstream: repo
    arguments: {repo_path: /srv/other}
    expect: deny
    rule: default

  - name: no tool climbs out of the repository
    as: ann
    each: {call: [git_add, git_commit, git_create_branch, git_checkout, git_reset]}
    upstream: repo
    arguments: {repo_path: /srv/repo/../other}
    expect: deny
    rule: baseline.path

  - name: a developer reads, and makes branches
    as: ann
    each:
      call: [git_status, git_diff_unstaged, git_diff_staged, git_diff, git_log, git_show, git_branch, git_create_branch]
    upstream: repo
    arguments: {repo_path: /srv/repo}
    expect: allow
    rule: repo.developers

  - name: a key that only reads has every tool that reads
    as: ann-reading
    each: {call: [git_status, git_diff_unstaged, git_diff_staged, git_diff, git_log, git_show, git_branch]}
    upstream: repo
    arguments: {repo_path: /srv/repo}
    expect: allow

  - name: another server's tool of the same name gains nothing
    as: [ann, sam]
    call: git_log
    upstream: newcomer
    arguments: {repo_path: /srv/repo}
    expect: deny
    rule: default

  - name: nor is it restricted, once it is allowed
    each: {call: [git_add, git_reset]}
    upstream: newcomer
    suppose: {allowed: true}
    expect: allow
