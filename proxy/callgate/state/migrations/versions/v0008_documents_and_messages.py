"""The tables of the documents and messages backends."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Index, Integer, Text, UniqueConstraint

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "documents",
        Column("id", Text, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("site", "title", "visibility")),
        *(Column(name, Integer, nullable=False) for name in ("revision", "chars")),
        *(Column(name, BigInteger, nullable=False) for name in ("size", "stored_bytes")),
        Column("share_token", Text),
        *(Column(name, Double, nullable=False) for name in ("created_at", "updated_at")),
        UniqueConstraint("share_token", name="uq_documents_share_token"),
        Index("ix_documents_site_created_at", "site", "created_at"),
    )
    op.create_table(
        "document_parts",
        *(Column(name, Text, primary_key=True) for name in ("document", "key")),
        Column("since", Integer, primary_key=True),
        Column("until", Integer),
        Column("body", Text, nullable=False),
    )
    op.create_table(
        "document_versions",
        Column("document", Text, primary_key=True),
        Column("revision", Integer, primary_key=True),
        Column("made_at", Double, nullable=False),
        *(Column(name, Text, nullable=False) for name in ("account", "action", "target", "summary")),
        *(Column(name, Integer, nullable=False) for name in ("chars_before", "chars_after")),
    )
    op.create_table(
        "messages",
        Column("id", Text, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("site", "author", "author_kind", "via", "recipient")),
        Column("size", Integer, nullable=False),
        Column("written_at", Double, nullable=False),
        Column("read_at", Double),
        *(Column(name, Text, nullable=False) for name in ("subject", "text")),
        Index("ix_messages_site_recipient", "site", "recipient", "written_at"),
        Index("ix_messages_site_author", "site", "author", "written_at"),
        Index("ix_messages_site_size", "site", "size"),
    )
