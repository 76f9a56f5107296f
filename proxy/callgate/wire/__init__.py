"""JSON-RPC, server-sent events, and the two eras of MCP. Nothing here does I/O or knows of policy."""
