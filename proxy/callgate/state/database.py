"""What the store needs of SQLite and of PostgreSQL, and what is the same on both."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from sqlalchemy import Connection, Engine, inspect, select, table
from sqlalchemy.exc import SQLAlchemyError

from callgate.state import StateError, UncertainCommitError
from callgate.state.processes import Process

MOVED = "moved-"  # put before the schema's version, in a database that the deployment has left
FINGERPRINT = "master_secret_fingerprint"  # PostgreSQL's first table, so it also tells our database from another's
_FILLED_WHEN_NEW = {"alembic_version", "rights", FINGERPRINT}


class Database(Protocol):
    place: str  # for messages, so without a password
    is_in_folder: bool
    engine: Engine
    begin_read: str  # after this, a transaction sees one moment
    begin_write: str  # and after this, it is the only writer

    def exists(self) -> bool:
        """Whether a state was ever created here. Asking creates nothing."""

    def prepare(self) -> None:
        """Raises StateError if it cannot hold a state."""

    def fingerprint(self) -> str:
        """Of the master secret that the state was made with. Empty if none was kept."""

    def keep_fingerprint(self, own: str) -> str:
        """Gives the one that holds, which is another's if that was quicker."""

    def allow_long_work(self, connection: Connection) -> None:
        """Lifts the limits on time until the transaction ends."""

    def resume_numbering(self, connection: Connection) -> None:
        """After rows were inserted with ids of their own."""

    def join(self) -> Process:
        """Counts the caller among the living."""

    def living(self) -> set[str]: ...


@contextmanager
def transaction(database: Database, *, writes: bool = False) -> Iterator[Connection]:
    is_committing = False
    try:
        with database.engine.begin() as connection:
            connection.exec_driver_sql(database.begin_write if writes else database.begin_read)
            yield connection
            is_committing = writes
    except SQLAlchemyError as error:
        is_uncertain = is_committing and getattr(error, "connection_invalidated", False)
        cause = str(getattr(error, "orig", error)).partition("\n")[0]  # further lines may quote a row
        message = f"The state in {database.place} cannot be {'written' if writes else 'read'}: {cause}."
        raise (UncertainCommitError if is_uncertain else StateError)(message) from error


def schema_version(database: Database) -> str:
    """Empty before the first migration."""
    with transaction(database) as connection:
        if not inspect(connection).has_table("alembic_version"):
            return ""
        return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() or ""


def table_with_rows(connection: Connection) -> str:
    """Empty if the state is as new. It may have an older schema."""
    names = sorted({*inspect(connection).get_table_names()} - _FILLED_WHEN_NEW)
    return next((name for name in names if connection.scalar(select(1).select_from(table(name)).limit(1))), "")
