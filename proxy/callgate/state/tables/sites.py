"""How processes keep in step while they change a site's backends."""

from sqlalchemy import JSON, BigInteger, Column, Integer, Table, Text

from callgate.state.tables.core import metadata

site_changes = Table(
    "site_changes",
    metadata,
    Column("site", Text, primary_key=True),
    Column("process", Text, primary_key=True),
    Column("running", Integer, nullable=False),
    Column("promised", BigInteger, nullable=False),
    Column("growth", JSON, nullable=False),
)

# The row of a process that has ended marks a restore that did not finish.
site_restores = Table(
    "site_restores", metadata, Column("site", Text, primary_key=True), Column("process", Text, nullable=False)
)
