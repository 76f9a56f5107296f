"""Tells other systems what has happened, by Standard Webhooks."""
