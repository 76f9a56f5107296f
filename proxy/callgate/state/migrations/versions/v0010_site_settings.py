"""The settings and secrets of each site."""

from alembic import op
from sqlalchemy import Column, LargeBinary, Text

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "site_settings",
        Column("site", Text, primary_key=True),
        Column("content", LargeBinary, nullable=False),
    )
