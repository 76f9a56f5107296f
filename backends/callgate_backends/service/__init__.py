"""The service backend.

tools     what an agent can call
requests  what may be sent, and where a redirect may lead; no I/O
config    the site's `service` section
"""
