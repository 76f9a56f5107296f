"""Scenarios: several `steps` that a `player` takes through the real pipeline and gates, on a `stage` of their own."""
