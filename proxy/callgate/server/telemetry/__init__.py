"""Metrics and traces. They wrap the pipeline, and nothing here is imported unless the config asks for one of them."""
