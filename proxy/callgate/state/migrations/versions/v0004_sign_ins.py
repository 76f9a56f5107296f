"""Sign-ins to the console."""

from alembic import op
from sqlalchemy import Column, Double, Integer, LargeBinary, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "sign_ins",
        Column("digest", Text, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("authority", "name")),
        Column("claims", LargeBinary),
        Column("expires_at", Double, nullable=False, index=True),
    )
    op.create_table(
        "sign_in_failures",
        Column("client_ip", Text, primary_key=True),
        Column("failures", Integer, nullable=False),
        Column("expires_at", Double, nullable=False),
    )
