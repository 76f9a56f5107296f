"""Whether a process may still take calls from a limit's block, and when another asked for them."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, false

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("limit_blocks", Column("is_open", Boolean, nullable=False, server_default=false()))
    op.add_column("limit_blocks", Column("recalled_at", Double))
    op.create_index("ix_limit_blocks_recalled_at", "limit_blocks", ["recalled_at"])
