"""What shadow rules would have changed."""

from alembic import op
from sqlalchemy import BigInteger, Column, Float, Text

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "shadow_rules",
        Column("digest", Text, primary_key=True),
        Column("since", Float, nullable=False),
        Column("served_at", Float, nullable=False),
    )
    key = ("digest", "site", "account", "tool", "effect_before", "effect_after", "added")
    op.create_table(
        "shadow_counts",
        *(Column(name, Text, primary_key=True) for name in key),
        Column("calls", BigInteger, nullable=False),
        Column("last_at", Float, nullable=False),
    )
