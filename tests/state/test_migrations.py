"""What an earlier release stored opens whole."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from callgate.state import credits as ledger
from callgate.state.tables import metadata
from callgate_backends.tables import metadata as backend_metadata
from tests.support.deployment import NOON

# These open nothing but schema_0002.sql.
KEY, REVOKED_KEY = (
    f"cgk_{end}"
    for end in ["USc6HKC1xDikN9zT4hH5-exeMYj6hiFvR0V5Ro04eqt6", "a-CoQTV1td5ofHLNSVNlEER5GD7KGT1opCOcdasxHdRR"]
)
ADDRESS_END = "AAAAAQeAQ48AC0rJsNgkHocjVbW8koV4tpHqUwMuHuwv"


def rows_of(database, queries):
    with closing(sqlite3.connect(database)) as connection:
        return [connection.execute(query).fetchall() for query in queries]


@pytest.mark.anyio
@pytest.mark.sqlite_file
async def test_a_database_of_schema_0002(deployment):
    (folder := deployment.config.state_dir).mkdir()
    (folder / "master-secret").write_bytes(bytes(32))
    deployment.sql(Path(__file__).with_name("schema_0002.sql").read_text())
    database, tables = folder / "callgate.db", ["accounts", "keys", "activity", "activity_heads", "pins", "tasks"]
    columns = rows_of(database, [f"SELECT group_concat(name) FROM pragma_table_info('{table}')" for table in tables])
    queries = [f"SELECT {names} FROM {table}" for table, [(names,)] in zip(tables, columns, strict=True)]
    before = rows_of(database, queries)

    with deployment.store.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), [metadata, backend_metadata]) == []
    assert all(before)
    assert rows_of(database, queries) == before
    assert deployment.json("audit verify")["ok"] is True
    assert deployment.address("ana").endswith(ADDRESS_END)
    identify = deployment.identities().identify
    good, revoked = [await identify("demo", "connection", key, NOON) for key in (KEY, REVOKED_KEY)]
    assert (good.account, good.status, revoked.status) == ("support", "active", "revoked")

    deployment.run("credits grant --site demo --account support 100 --execute")
    with deployment.store.read() as connection, pytest.raises(ledger.CreditError, match="7 of its limit of 7"):
        ledger.check_funds(connection, ledger.Hold("t", "p", "demo", "support", good.key_id, "echo", 8))
