"""What the gates keep."""

from typing import Any

from alembic import op
from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    Text,
    UniqueConstraint,
)

revision = "0003"
down_revision = "0002"


def _required(kind: Any, *names: str, **options: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False, **options) for name in names]


def upgrade() -> None:
    op.add_column("keys", Column("spent", BigInteger, nullable=False, server_default="0"))
    op.create_table(
        "held_calls",
        Column("id", Text, primary_key=True),
        *_required(Text, "kind", "state", "cause", "site", "account", "key_id", "name", "via", "target"),
        *_required(JSON, "rules"),
        *_required(BigInteger, "price", "size"),
        *_required(Text, "call_digest", index=True),
        *_required(Text, "basis_digest"),
        Column("slot", Text),
        *_required(Double, "asked_at", index=True),
        *_required(Double, "expires_at"),
        *_required(Text, "decided_by"),
        Column("decided_at", Double),
        Column("ticket", Text, index=True),
        Column("process", Text, index=True),
        Column("verdict", LargeBinary),
        Column("content", LargeBinary),
        UniqueConstraint("slot", name="uq_held_calls_slot"),
        Index("ix_held_calls_site_state", "site", "state", "account"),
    )
    op.create_table(
        "idempotency_keys",
        Column("key_digest", Text, primary_key=True),
        *_required(Text, "call_digest"),
        *_required(Double, "expires_at", index=True),
        Column("ticket", Text, index=True),
        Column("process", Text, index=True),
        Column("answer", LargeBinary),
    )
    op.create_table(
        "balances",
        *_required(Text, "site", "account", primary_key=True),
        *_required(BigInteger, "available", "held", "spent"),
        CheckConstraint("available >= 0 AND held >= 0", name="ck_balances_not_negative"),
    )
    op.create_table(
        "holds",
        Column("ticket", Text, primary_key=True),
        *_required(Text, "process", "site", "account", "key_id", "name"),
        *_required(BigInteger, "amount"),
    )
    op.create_table(
        "ledger",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        *_required(Double, "time"),
        *_required(Text, "site", "account", "kind"),
        *_required(BigInteger, "amount", "available"),
        *_required(Text, "actor", "name", "ticket"),
        Index("ix_ledger_site", "site", "id"),
        Index("ix_ledger_account", "site", "account", "id"),
    )
    op.create_table(
        "limit_blocks",
        Column("id", Text, primary_key=True),
        *_required(Text, "counter", index=True),
        *_required(BigInteger, "calls"),
        *_required(Double, "frees_at", index=True),
    )
    op.create_table(
        "contexts",
        *_required(Text, "site", "account", primary_key=True),
        *_required(BigInteger, "revision", index=True),
        *_required(JSON, "labels"),
        Column("declared", JSON),
        *_required(Boolean, "stopped"),
        *_required(Integer, "stops"),
        *_required(Double, "stopped_at"),
        *_required(Text, "stopped_by"),
    )
    op.create_table(
        "work",
        Column("id", Text, primary_key=True),
        *_required(Text, "site", "account", "client_ip"),
        *_required(Text, "state", index=True),
        *_required(Double, "started_at"),
        Column("ended_at", Double, index=True),
        *_required(Boolean, "is_notice"),
        *_required(LargeBinary, "content"),
        Index("ix_work_site", "site", "started_at"),
    )
    op.create_table(
        "presence",
        *_required(Text, "site", "account", "process", primary_key=True),
        *_required(Text, "client_ip"),
        *_required(Double, "active_at"),
        *_required(JSON, "running"),
    )
