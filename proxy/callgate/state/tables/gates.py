"""What the gates keep. A `ticket` names one run of a call, and `process` the proxy that runs it."""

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
    Table,
    Text,
    UniqueConstraint,
    false,
)

from callgate.state.tables.core import metadata

held_calls = Table(
    "held_calls",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("cause", Text, nullable=False),
    Column("site", Text, nullable=False),
    Column("account", Text, nullable=False),
    Column("key_id", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("via", Text, nullable=False),
    Column("target", Text, nullable=False),
    Column("rules", JSON, nullable=False),
    Column("price", BigInteger, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("call_digest", Text, nullable=False, index=True),
    Column("basis_digest", Text, nullable=False),
    Column("slot", Text),  # the call's digest, while this row answers its repeats
    Column("asked_at", Double, nullable=False, index=True),
    Column("expires_at", Double, nullable=False),
    Column("decided_by", Text, nullable=False),
    Column("decided_at", Double),
    Column("ticket", Text, index=True),
    Column("process", Text, index=True),
    Column("verdict", LargeBinary),
    Column("content", LargeBinary),  # last, so that a list reads none of it
    UniqueConstraint("slot", name="uq_held_calls_slot"),
    Index("ix_held_calls_site_state", "site", "state", "account"),
    Index("ix_held_calls_site_asked_at", "site", "asked_at"),
)

idempotency_keys = Table(
    "idempotency_keys",
    metadata,
    Column("key_digest", Text, primary_key=True),
    Column("call_digest", Text, nullable=False),
    Column("expires_at", Double, nullable=False, index=True),
    Column("ticket", Text, index=True),
    Column("process", Text, index=True),
    Column("answer", LargeBinary),
)

balances = Table(
    "balances",
    metadata,
    Column("site", Text, primary_key=True),
    Column("account", Text, primary_key=True),
    Column("available", BigInteger, nullable=False),
    Column("held", BigInteger, nullable=False),
    Column("spent", BigInteger, nullable=False),
    CheckConstraint("available >= 0 AND held >= 0", name="ck_balances_not_negative"),
)

holds = Table(
    "holds",
    metadata,
    Column("ticket", Text, primary_key=True),
    Column("process", Text, nullable=False),
    Column("site", Text, nullable=False),
    Column("account", Text, nullable=False),
    Column("key_id", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("amount", BigInteger, nullable=False),
)

ledger = Table(
    "ledger",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("time", Double, nullable=False),
    Column("site", Text, nullable=False),
    Column("account", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("amount", BigInteger, nullable=False),
    Column("available", BigInteger, nullable=False),
    Column("actor", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("ticket", Text, nullable=False),
    Index("ix_ledger_site", "site", "id"),
    Index("ix_ledger_account", "site", "account", "id"),
)

limit_blocks = Table(
    "limit_blocks",
    metadata,
    Column("id", Text, primary_key=True),
    Column("counter", Text, nullable=False, index=True),
    Column("calls", BigInteger, nullable=False),
    Column("frees_at", Double, nullable=False, index=True),
    Column("is_open", Boolean, nullable=False, server_default=false()),
    Column("recalled_at", Double, index=True),
)

contexts = Table(
    "contexts",
    metadata,
    Column("site", Text, primary_key=True),
    Column("account", Text, primary_key=True),
    Column("revision", BigInteger, nullable=False, index=True),
    Column("labels", JSON, nullable=False),
    Column("declared", JSON(none_as_null=True)),
    Column("stopped", Boolean, nullable=False),
    Column("stops", Integer, nullable=False),
    Column("stopped_at", Double, nullable=False),
    Column("stopped_by", Text, nullable=False),
)

work = Table(
    "work",
    metadata,
    Column("id", Text, primary_key=True),
    Column("site", Text, nullable=False),
    Column("account", Text, nullable=False),
    Column("client_ip", Text, nullable=False),
    Column("state", Text, nullable=False, index=True),
    Column("started_at", Double, nullable=False),
    Column("ended_at", Double, index=True),
    Column("is_notice", Boolean, nullable=False),
    Column("content", LargeBinary, nullable=False),
    Index("ix_work_site", "site", "started_at"),
)

presence = Table(
    "presence",
    metadata,
    Column("site", Text, primary_key=True),
    Column("account", Text, primary_key=True),
    Column("process", Text, primary_key=True),
    Column("client_ip", Text, nullable=False),
    Column("active_at", Double, nullable=False),
    Column("running", JSON, nullable=False),
)
