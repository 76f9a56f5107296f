"""Who is signed in to the console, and who has failed to."""

from sqlalchemy import Column, Double, Integer, LargeBinary, Table, Text

from callgate.state.tables.core import metadata

sign_ins = Table(
    "sign_ins",
    metadata,
    Column("digest", Text, primary_key=True),  # of the cookie
    Column("authority", Text, nullable=False),  # stands for the password or the provider that let the person in
    Column("name", Text, nullable=False),
    Column("claims", LargeBinary),  # encrypted; none for the local password
    Column("expires_at", Double, nullable=False, index=True),
)

sign_in_failures = Table(
    "sign_in_failures",
    metadata,
    Column("client_ip", Text, primary_key=True),
    Column("failures", Integer, nullable=False),
    Column("expires_at", Double, nullable=False),
)

# Forms that must take effect only once, however often they are sent.
sent_forms = Table(
    "sent_forms",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("sent_at", Double, nullable=False, index=True),
)
