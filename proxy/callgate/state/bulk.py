"""Inserts many rows in few statements."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

from sqlalchemy import Connection, Table

from callgate.state.database import UNANSWERED

_ROWS_AT_ONCE = 64


def insert_rows(
    connection: Connection, table: Table, rows: Sequence[Sequence[object]], *, replace: bool = False
) -> None:
    """Each row has a plain value for every column, in their order. With `replace`, no two may have the same key.

    Core takes a dict for each row, and `executemany` queues for the interpreter after each, with the database locked.
    """
    marker = "?" if connection.dialect.paramstyle == "qmark" else "%s"
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        connection.exec_driver_sql(_statement(table, marker, len(some), replace), tuple(chain(*some)), UNANSWERED)


@lru_cache(maxsize=256)
def _statement(table: Table, marker: str, count: int, replace: bool) -> str:
    """SQLite and PostgreSQL spell this alike."""
    names, key = table.columns.keys(), table.primary_key.columns.keys()
    row = f"({', '.join([marker] * len(names))})"
    insert = f"INSERT INTO {table.name} ({', '.join(names)}) VALUES {', '.join([row] * count)}"
    changes = ", ".join(f"{name} = excluded.{name}" for name in names if name not in key)
    return f"{insert} ON CONFLICT ({', '.join(key)}) DO UPDATE SET {changes}" if replace else insert
