"""The messages backend.

tools    what an agent can call
message  a message or a memo, and its signature
post     all of a site's: their size, and their backup
mailbox  what one account may see and change, for the tools and for the console
"""
