"""Says why a policy decides as it does, and what a caller can do under it.

written   the rules as their authors wrote them
wording   rules, conditions and values in plain words
trace     one call: the verdict of each condition that bore on it
typed     a call, from what was typed
stored    what the state knows of a key, an account and upstreams' tools
offer     the tools that a site offers, as far as is known offline
tested    the calls of a policy test
recorded  a decision that a proxy made
access    all of a caller's tools, with the arguments left open
"""
