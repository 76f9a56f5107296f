"""The redis backend.

tools      what an agent can call
arguments  the types of their arguments
values     keys, patterns and values, between JSON and bytes; no I/O
keyspace   the site's prefix, its ACL user, and its connections
pool       connections to the server
scripts    what runs inside the server
reading    one page of a value
scanning   work on many keys: listing, clearing and measuring
snapshots  saving and restoring all of a site's keys
"""
