"""What the console needs to search the activity log. The running proxy fills these."""

from alembic import op
from sqlalchemy import BigInteger, Column, Index, Integer, Text

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "activity_blocks",
        Column("site", Text, primary_key=True),
        Column("first_seq", BigInteger, primary_key=True),
        Column("last_seq", BigInteger, nullable=False),
        *(Column(name, Text, nullable=False) for name in ("earliest", "latest", "decisions")),
    )
    op.create_table(
        "activity_tallies",
        *(Column(name, Text, nullable=False) for name in ("site", "outcome", "account", "name", "rule")),
        Column("first_seq", BigInteger, nullable=False),
        Column("entries", Integer, nullable=False),
        Index("ix_activity_tallies_block", "site", "first_seq"),
    )
    op.create_table(
        "activity_open_starts",
        Column("site", Text, primary_key=True),
        Column("seq", BigInteger, primary_key=True),
        Column("decision_id", Text, nullable=False),
    )
