"""Whether an upstream's task is known to be over, the paid call that started it, and which Stops came before it."""

from alembic import op
from sqlalchemy import Boolean, Column, Integer, Text, false

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("tasks", Column("ticket", Text, nullable=False, server_default=""))
    op.add_column("tasks", Column("stops", Integer, nullable=False, server_default="0"))
    op.add_column("tasks", Column("is_over", Boolean, nullable=False, server_default=false()))
