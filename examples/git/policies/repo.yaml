# Developers read, stage and commit. The support group only reads, and only in office hours.

lists:
  developers: [ann]
  support: [sam]

tools:
  - upstream: repo
    match: [git_status, git_diff_unstaged, git_diff_staged, git_diff, git_log, git_show, git_branch]
    access: read
    arguments: {repo_path: path}
  - upstream: repo
    match: [git_commit, git_create_branch, git_checkout, git_reset]
    arguments: {repo_path: path}
  - upstream: repo
    match: git_add
    arguments: {repo_path: path, files: {kind: path, base: /srv/repo}}

rules:
  - id: repo.developers
    control: groups
    description: Each tool is named, so a new one is denied.
    tools: [git_status, git_diff_unstaged, git_diff_staged, git_diff, git_log, git_show, git_branch,
      git_add, git_commit, git_create_branch, git_checkout, git_reset]
    when:
      upstream: repo
      arguments.repo_path: /srv/repo
      principal.account: {in: {list: developers}}
    effect: allow

  - id: repo.support
    control: groups
    tools: [git_status, git_diff_unstaged, git_diff_staged, git_diff, git_log, git_show, git_branch]
    when:
      upstream: repo
      arguments.repo_path: /srv/repo
      principal.account: {in: {list: support}}
      now: {during: {days: mon-fri, hours: 09:00-18:00, zone: Asia/Seoul}}
    effect: allow

  - id: repo.named-files
    control: secrets
    description: Staging `.`, a folder or a pattern would take an untracked secret along, and a diff would show it.
    tools: [git_add]
    when: {upstream: repo}
    unless:
      arguments.files: {all: {matches: '[^*?\[:]*/[^./*?\[:][^/*?\[:]*\.(md|py|js|css|html)'}}
    effect: deny
    message: Name each file. Only source files and pages can be staged, and no dot file.

  - id: repo.rewinding
    control: approvals
    tools: [git_checkout, git_reset]
    when: {upstream: repo}
    effect: approve
    message: A person confirms a checkout or a reset, which may undo someone's work.
