"""The inbox's latest decisions, and the count of unread messages that is on every page."""

from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.create_index("ix_held_calls_site_asked_at", "held_calls", ["site", "asked_at"])
    op.create_index("ix_messages_site_unread", "messages", ["site", "recipient", "read_at"])
