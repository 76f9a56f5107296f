"""The git backend.

tools       what an agent can call
arguments   the one check of refs and paths; no I/O
repository  the site's `.git`: making it, and refusing one that leads elsewhere
program     running git, so that nothing can configure it
history     commits and trees
work_tree   pending edits, and committing them
secrecy     which files must be left alone
reading     status, diff, log and show
restoring   bringing files back
"""
