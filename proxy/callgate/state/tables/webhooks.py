"""Webhooks, and the queue of their deliveries."""

from sqlalchemy import JSON, BigInteger, Column, Double, ForeignKey, Index, Integer, LargeBinary, Table, Text

from callgate.state.tables.core import metadata

webhooks = Table(
    "webhooks",
    metadata,
    Column("id", Text, primary_key=True),
    Column("site", Text, nullable=False, index=True),
    Column("shown_url", Text, nullable=False),  # without the path and the query, which may hold a secret
    Column("sealed", LargeBinary, nullable=False),  # the URL, the secret, and whether it may go anywhere
    Column("events", JSON, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("created_by", Text, nullable=False),  # a person in the console, or empty for a command
    Column("disabled_at", Double),
    Column("denials_paid_until", Double, nullable=False),  # each denial that is queued moves this on
    Column("denials_skipped", BigInteger, nullable=False),  # since the last one that was queued
)

deliveries = Table(
    "webhook_deliveries",
    metadata,
    Column("id", Text, primary_key=True),  # the `webhook-id` header
    Column("webhook", Text, ForeignKey("webhooks.id", name="fk_webhook_deliveries_webhook"), nullable=False),
    Column("event_type", Text, nullable=False),
    Column("body", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("status", Text, nullable=False),  # waiting, delivered or failed
    Column("due_at", Double, index=True),  # only while it waits
    Column("attempts", Integer, nullable=False),
    Column("attempted_at", Double),
    Column("result", Text, nullable=False),  # of the last attempt
    Index("ix_webhook_deliveries_queue", "webhook", "event_type", "due_at"),
    Index("ix_webhook_deliveries_history", "webhook", "created_at"),
)
