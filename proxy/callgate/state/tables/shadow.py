"""What shadow rules would have changed."""

from sqlalchemy import BigInteger, Column, Float, Table, Text

from callgate.state.tables.core import metadata

# One wording of a rule, and when proxies served it.
rules = Table(
    "shadow_rules",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("since", Float, nullable=False),
    Column("served_at", Float, nullable=False),
)

counts = Table(
    "shadow_counts",
    metadata,
    *(
        Column(name, Text, primary_key=True)
        for name in ("digest", "site", "account", "tool", "effect_before", "effect_after", "added")
    ),
    Column("calls", BigInteger, nullable=False),
    Column("last_at", Float, nullable=False),
)
