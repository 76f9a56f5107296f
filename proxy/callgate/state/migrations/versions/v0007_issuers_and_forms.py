"""Who issued each key, an index of keys by account, and the forms that have been sent."""

from alembic import op
from sqlalchemy import Column, Double, Text

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    for name in ("issuer", "issuer_role"):
        op.add_column("keys", Column(name, Text, nullable=False, server_default=""))
    op.create_index("ix_keys_account_id", "keys", ["account_id"])
    op.create_table(
        "sent_forms",
        Column("digest", Text, primary_key=True),
        Column("sent_at", Double, nullable=False, index=True),
    )
