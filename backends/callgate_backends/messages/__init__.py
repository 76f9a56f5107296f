"""The messages backend.

tools    what an agent can call
mailbox  what one account may see and change, for the tools and for the console
"""
