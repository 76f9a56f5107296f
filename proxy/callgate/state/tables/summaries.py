"""Summaries of the activity log, which spare it indexes that every logged call would pay for. All can be rebuilt."""

from sqlalchemy import BigInteger, Column, Index, Integer, Table, Text

from callgate.state.tables.core import metadata

# A block is a run of a site's entries. It is known by the `seq` of its first.
blocks = Table(
    "activity_blocks",
    metadata,
    Column("site", Text, primary_key=True),
    Column("first_seq", BigInteger, primary_key=True),
    Column("last_seq", BigInteger, nullable=False),
    Column("earliest", Text, nullable=False),
    Column("latest", Text, nullable=False),
    Column("decisions", Text, nullable=False),  # how each decision id in it begins
)

# How many of a block's entries are alike. Starts are left out.
tallies = Table(
    "activity_tallies",
    metadata,
    Column("site", Text, nullable=False),
    Column("first_seq", BigInteger, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("account", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("rule", Text, nullable=False),
    Column("entries", Integer, nullable=False),
    Index("ix_activity_tallies_block", "site", "first_seq"),
)

# The starts in blocks whose end is in no block.
open_starts = Table(
    "activity_open_starts",
    metadata,
    Column("site", Text, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    Column("decision_id", Text, nullable=False),
)
