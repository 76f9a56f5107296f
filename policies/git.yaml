# yaml-language-server: $schema=../schemas/policy.json
# The site's own repository. Whatever the rules keep from read_file, write_file or delete_file, Git leaves alone too.

tools:
  - backend: git
    match: [git_status, git_diff, git_log, git_show]
    access: read
    arguments: {path: path}
  - backend: git
    match: [git_commit, git_restore]
    arguments: {path: path}

rules:
  - id: git.use
    description: Agents read the history of the site's files, and add to it.
    control: local-git
    tools: [git_status, git_diff, git_log, git_show, git_commit]
    when: {backend: git}
    effect: allow

  - id: git.restore
    description: Agents bring files back. Pending edits are saved as a commit first.
    control: git-restore
    tools: [git_restore]
    when: {backend: git}
    effect: allow
