"""What each process is changing in a site's backends, and the sites that are being restored."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Column, Integer, Text

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.create_table(
        "site_changes",
        Column("site", Text, primary_key=True),
        Column("process", Text, primary_key=True),
        Column("running", Integer, nullable=False),
        Column("promised", BigInteger, nullable=False),
        Column("growth", JSON, nullable=False),
    )
    op.create_table("site_restores", Column("site", Text, primary_key=True), Column("process", Text, nullable=False))
