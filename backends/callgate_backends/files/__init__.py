"""The files backend.

tools    what an agent can call
paths    which paths may be named; no I/O
tree     finding and reading below the root, without following a link
changes  writing, moving and deleting, whole or not at all
versions writing only over what the writer saw
lookout  noticing changes, for a live view
rename   a rename that never overwrites
usage    how much the site stores
lint     which checks a file must pass, and running them
syntax   the built-in checks
incoming an upload on its way to the disk
links    read links
content  base64 and media types
"""
