"""Tool pins, and the owners of upstream tasks."""

from alembic import op
from sqlalchemy import JSON, Column, Double, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "pins",
        *(Column(name, Text, primary_key=True) for name in ("upstream", "credentials", "version", "tool")),
        Column("accepted", Text, nullable=False),
        Column("changed", Text),
        Column("since", Double, nullable=False),
    )
    op.create_table(
        "tasks",
        *(Column(name, Text, primary_key=True) for name in ("site", "account", "id")),
        Column("upstream", Text, nullable=False),
        Column("tool", Text, nullable=False),
        Column("redactions", JSON, nullable=False),
        Column("started_at", Double, nullable=False, index=True),
    )
