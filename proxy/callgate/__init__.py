"""Callgate judges MCP messages by policy files and forwards what is allowed.

The code uses these words, and no others for the same things:

site       A tenant: its own address, keys, folder and log.
principal  Who calls: an account on a site, through one key.
target     Where a call goes: an upstream MCP server or a built-in backend.
call       One JSON-RPC message on its way through the pipeline, whichever door it came in by.
facts      What is derived from a call's arguments, or looked up, for rules to test.
decision   What the policy says of a call: an effect, the deciding rule, and obligations.
gate       Carries out one effect or obligation of a decision.
receipt    What the proxy tells the client about a decision.

`pipeline.py` shows how they fit together.
"""
