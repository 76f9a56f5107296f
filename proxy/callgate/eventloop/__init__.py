"""Small helpers for the event loop, which know nothing of the proxy."""
