"""Webhooks and their deliveries."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Column, Double, ForeignKey, Index, Integer, LargeBinary, Text

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "webhooks",
        Column("id", Text, primary_key=True),
        Column("site", Text, nullable=False, index=True),
        *(Column(name, Text, nullable=False) for name in ("shown_url", "created_by")),
        *(Column(name, Double, nullable=False) for name in ("created_at", "denials_paid_until")),
        Column("sealed", LargeBinary, nullable=False),
        Column("events", JSON, nullable=False),
        Column("disabled_at", Double),
        Column("denials_skipped", BigInteger, nullable=False),
    )
    op.create_table(
        "webhook_deliveries",
        Column("id", Text, primary_key=True),
        Column("webhook", Text, ForeignKey("webhooks.id", name="fk_webhook_deliveries_webhook"), nullable=False),
        *(Column(name, Text, nullable=False) for name in ("event_type", "body", "status", "result")),
        Column("created_at", Double, nullable=False),
        Column("due_at", Double, index=True),
        Column("attempts", Integer, nullable=False),
        Column("attempted_at", Double),
        Index("ix_webhook_deliveries_queue", "webhook", "event_type", "due_at"),
        Index("ix_webhook_deliveries_history", "webhook", "created_at"),
    )
