"""All that is particular to a state in PostgreSQL. Nothing here is imported unless `state.url` is set."""
