"""`policy draft`: a first policy for an upstream, from what it says of its own tools."""
