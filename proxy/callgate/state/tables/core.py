"""Accounts, keys, the activity log, pins and tasks."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    false,
)

metadata = MetaData()

accounts = Table(
    "accounts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("site", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("address_generation", Integer, nullable=False),
    Column("revision", BigInteger, nullable=False, index=True),  # that of the last change to it or to its keys
    UniqueConstraint("site", "name", name="uq_accounts_site_name"),
)

keys = Table(
    "keys",
    metadata,
    Column("id", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("account_id", Integer, ForeignKey("accounts.id", name="fk_keys_account_id"), nullable=False, index=True),
    Column("scopes", JSON, nullable=False),
    Column("spend_limit", BigInteger),
    Column("issued_at", Double, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("revoked_at", Double),
    Column("spent", BigInteger, nullable=False, server_default="0"),  # with what is held
    Column("issuer", Text, nullable=False, server_default=""),  # a person in the console; empty for a command
    Column("issuer_role", Text, nullable=False, server_default=""),
    UniqueConstraint("digest", name="uq_keys_digest"),
)

# One row, which counts changes of rights.
rights = Table("rights", metadata, Column("revision", BigInteger, nullable=False))

# The order of the columns is the order in which they are hashed.
activity = Table(
    "activity",
    metadata,
    Column("previous", Text, nullable=False),
    Column("seq", BigInteger, nullable=False),
    Column("time", Text, nullable=False),
    Column("site", Text, nullable=False),
    Column("account", Text, nullable=False),
    Column("key_id", Text, nullable=False),
    Column("client_ip", Text, nullable=False),
    Column("method", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("target", Text, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("code", Text, nullable=False),
    Column("rule", Text, nullable=False),
    Column("policy_version", Text, nullable=False),
    Column("decision_id", Text, nullable=False),
    Column("via", Text, nullable=False),
    Column("hash", Text, nullable=False),
    UniqueConstraint("site", "seq", name="uq_activity_site_seq"),
)

# Where each site's chain ends.
activity_heads = Table(
    "activity_heads",
    metadata,
    Column("site", Text, primary_key=True),
    Column("seq", BigInteger, nullable=False),
    Column("hash", Text, nullable=False),
)

pins = Table(
    "pins",
    metadata,
    Column("upstream", Text, primary_key=True),
    Column("credentials", Text, primary_key=True),
    Column("version", Text, primary_key=True),
    Column("tool", Text, primary_key=True),
    Column("accepted", Text, nullable=False),
    Column("changed", Text),
    Column("since", Double, nullable=False),
)

tasks = Table(
    "tasks",
    metadata,
    Column("site", Text, primary_key=True),
    Column("account", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("upstream", Text, nullable=False),
    Column("tool", Text, nullable=False),
    Column("redactions", JSON, nullable=False),
    Column("started_at", Double, nullable=False, index=True),
    Column("ticket", Text, nullable=False, server_default=""),  # of its paid call, while that may be refunded
    Column("stops", Integer, nullable=False, server_default="0"),
    Column("is_over", Boolean, nullable=False, server_default=false()),
)
