"""The backends' tables in the proxy's state. A change to one needs a migration there."""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text, UniqueConstraint

metadata = MetaData()

documents = Table(
    "documents",
    metadata,
    Column("id", Text, primary_key=True),
    Column("site", Text, nullable=False),
    Column("title", Text, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("chars", Integer, nullable=False),  # of the text
    Column("size", BigInteger, nullable=False),  # the bytes of the latest version
    Column("stored_bytes", BigInteger, nullable=False),  # and of all versions
    Column("visibility", Text, nullable=False),
    Column("share_token", Text),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    UniqueConstraint("share_token", name="uq_documents_share_token"),
    Index("ix_documents_site_created_at", "site", "created_at"),
)

# A part is in the versions from `since` up to, but without, `until`.
document_parts = Table(
    "document_parts",
    metadata,
    Column("document", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("since", Integer, primary_key=True),
    Column("until", Integer),
    Column("body", Text, nullable=False),
)

document_versions = Table(
    "document_versions",
    metadata,
    Column("document", Text, primary_key=True),
    Column("revision", Integer, primary_key=True),
    Column("made_at", Double, nullable=False),
    Column("account", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("target", Text, nullable=False),
    Column("summary", Text, nullable=False),
    Column("chars_before", Integer, nullable=False),
    Column("chars_after", Integer, nullable=False),
)

# A memo is a row with no recipient.
messages = Table(
    "messages",
    metadata,
    Column("id", Text, primary_key=True),
    Column("site", Text, nullable=False),
    Column("author", Text, nullable=False),
    Column("author_kind", Text, nullable=False),
    Column("via", Text, nullable=False),  # the account of the key that wrote it
    Column("recipient", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("size", Integer, nullable=False),
    Column("written_at", Double, nullable=False),
    Column("read_at", Double),
    Column("text", Text, nullable=False),
    Index("ix_messages_site_recipient", "site", "recipient", "written_at"),
    Index("ix_messages_site_author", "site", "author", "written_at"),
    Index("ix_messages_site_unread", "site", "recipient", "read_at"),
    Index("ix_messages_site_size", "site", "size"),
)

site_settings = Table(
    "site_settings",
    metadata,
    Column("site", Text, primary_key=True),
    Column("content", LargeBinary, nullable=False),  # encrypted
)
