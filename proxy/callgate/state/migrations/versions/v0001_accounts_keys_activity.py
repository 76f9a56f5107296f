"""Accounts, keys and the activity log."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Column, Double, ForeignKey, Integer, Text, UniqueConstraint

revision = "0001"
down_revision = None


def _texts(names: str) -> list[Column[str]]:
    return [Column(name, Text, nullable=False) for name in names.split()]


def upgrade() -> None:
    op.create_table(
        "accounts",
        Column("id", Integer, primary_key=True),
        *_texts("site name role"),
        Column("address_generation", Integer, nullable=False),
        Column("revision", BigInteger, nullable=False, index=True),
        UniqueConstraint("site", "name", name="uq_accounts_site_name"),
    )
    op.create_table(
        "keys",
        Column("id", Text, primary_key=True),
        *_texts("digest"),
        Column("account_id", Integer, ForeignKey("accounts.id", name="fk_keys_account_id"), nullable=False),
        Column("scopes", JSON, nullable=False),
        Column("spend_limit", BigInteger),
        Column("issued_at", Double, nullable=False),
        Column("expires_at", Double, nullable=False),
        Column("revoked_at", Double),
        UniqueConstraint("digest", name="uq_keys_digest"),
    )
    op.bulk_insert(op.create_table("rights", Column("revision", BigInteger, nullable=False)), [{"revision": 0}])
    op.create_table(
        "activity",
        *_texts("previous"),
        Column("seq", BigInteger, nullable=False),
        *_texts("time site account key_id client_ip method name target outcome code rule"),
        *_texts("policy_version decision_id via hash"),
        UniqueConstraint("site", "seq", name="uq_activity_site_seq"),
    )
    op.create_table(
        "activity_heads",
        Column("site", Text, primary_key=True),
        Column("seq", BigInteger, nullable=False),
        *_texts("hash"),
    )
