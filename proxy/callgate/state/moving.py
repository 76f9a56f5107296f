"""Moves a deployment's state between SQLite and PostgreSQL."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection, Table, delete, func, insert, select, text

from callgate.state import StateError
from callgate.state.chain import FIRST_PREVIOUS
from callgate.state.chain_check import Verdict
from callgate.state.database import MOVED, Database, table_with_rows, transaction
from callgate.state.pruned_check import PrunedCheck
from callgate.state.store import Store, database_at
from callgate.state.tables import activity, activity_heads, metadata, rights
from callgate_backends.tables import metadata as backend_metadata

TABLES: Sequence[Table] = [*metadata.sorted_tables, *backend_metadata.sorted_tables]  # each after those it refers to
_BATCH_ROWS = 1000
_BATCH_ROWS_OF_BODIES = 20
_WITH_BODIES = ("held_calls", "idempotency_keys", "document_parts")  # a row may be megabytes


class MoveRefusedError(Exception):
    """Nothing was moved."""


@dataclass(frozen=True, slots=True)
class Contents:
    rows: dict[str, int]  # by table
    chains: list[Verdict]


@dataclass(frozen=True, slots=True)
class Move:
    source: str
    target: str
    contents: Contents


def move(state_dir: Path, source_url: str, target_url: str, secret: str, *, execute: bool) -> Move:
    """An empty URL stands for SQLite. The source keeps its rows, and is marked so that nothing opens it again."""
    source, target = database_at(state_dir, source_url), database_at(state_dir, target_url)
    try:
        if not source.exists():
            raise MoveRefusedError(f"There is no state in {source.place}.")
        _refuse_running(source)
        if target.exists():
            with transaction(target) as connection:
                _refuse_filled(target, connection)
        elif target_url:
            target.prepare()
        with closing(Store(state_dir, source_url, secret, moving=True)) as old:
            if not execute:
                with old.read() as connection:
                    old.database.allow_long_work(connection)
                    return Move(source.place, target.place, _contents(connection))
            with closing(Store(state_dir, target_url, secret, moving=True)) as new:
                return Move(source.place, target.place, _copy(old, new))
    finally:
        source.engine.dispose()
        target.engine.dispose()


def _copy(old: Store, new: Store) -> Contents:
    """The source is locked throughout, and the target commits first: a failure at any point loses nothing."""
    with old.write() as source:
        old.database.allow_long_work(source)
        with new.write() as target:
            new.database.allow_long_work(target)
            _refuse_filled(new.database, target)
            target.execute(delete(rights))
            for one in TABLES:
                size = _BATCH_ROWS_OF_BODIES if one.name in _WITH_BODIES else _BATCH_ROWS
                for rows in source.execute(select(one).execution_options(yield_per=size)).mappings().partitions():
                    target.execute(insert(one), list(map(dict, rows)))
            new.database.resume_numbering(target)
            if (contents := _contents(source)) != _contents(target):
                raise StateError("The copy differs from the source in its counts or its log, so nothing was moved.")
            _refuse_running(old.database)  # one may have started meanwhile
        source.execute(text("UPDATE alembic_version SET version_num = :mark || version_num"), {"mark": MOVED})
    return contents


def _refuse_running(database: Database) -> None:
    if database.living():
        raise MoveRefusedError(f"A proxy is running on the state in {database.place}. Stop it first.")


def _refuse_filled(database: Database, connection: Connection) -> None:
    if name := table_with_rows(connection):
        raise MoveRefusedError(
            f"The state in {database.place} is not empty: `{name}` has rows. Nothing is ever overwritten, "
            "so use a new database, or put the old callgate.db elsewhere."
        )


def _contents(connection: Connection) -> Contents:
    counts = {one.name: connection.execute(select(func.count()).select_from(one)).scalar_one() for one in TABLES}
    heads = connection.execute(select(activity_heads))
    checks = {head.site: PrunedCheck(head.site, (), (head.seq, head.hash)) for head in heads}
    entries = select(activity).order_by(activity.c.site, activity.c.seq).execution_options(yield_per=_BATCH_ROWS)
    for entry in connection.execute(entries):
        if entry.site not in checks:
            checks[entry.site] = PrunedCheck(entry.site, (), (0, FIRST_PREVIOUS))
        checks[entry.site].take(tuple(entry))
    return Contents(counts, [checks[site].verdict() for site in sorted(checks, key=str)])
