"""SQLite's two promises on PostgreSQL: one writer at a time, by an advisory lock, and reads that see one moment."""

import math
from typing import Any, cast

from sqlalchemy import Connection, Integer, create_engine, event, inspect, text
from sqlalchemy.dialects.postgresql.psycopg import PGCompiler_psycopg

from callgate.state import LOCK_WAIT_SECONDS, StateError
from callgate.state.database import FINGERPRINT, transaction
from callgate.state.postgres.connections import ANSWER_SECONDS, BoundedConnection, Connector
from callgate.state.postgres.processes import LIVING, SessionProcess
from callgate.state.processes import Process
from callgate.state.tables import metadata

_COMPARES_AS_SQLITE = "SELECT current_setting('server_encoding') = 'UTF8' AND 'B' < 'a' AND lower('É') = 'É'"
_CREATE = "CREATE DATABASE callgate TEMPLATE template0 ENCODING 'UTF8' LOCALE 'C'"


class _Compiler(PGCompiler_psycopg):
    def for_update_clause(self, *_arguments: Any, **_options: Any) -> str:
        """None, as in SQLite: a writer is alone anyway, and a reader that shares its query must not wait."""
        return ""

    def render_bind_cast(self, type_: Any, dbapi_type: Any, sqltext: str) -> Any:
        """A number too large for its column then matches no row, where a cast to that width would fail."""
        if isinstance(dbapi_type, Integer):
            return sqltext
        return super().render_bind_cast(type_, dbapi_type, sqltext)  # type: ignore[no-untyped-call]


class Postgres:
    is_in_folder = False
    begin_read = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
    # At a stricter level, the writer would see the moment before it waited for the lock.
    begin_write = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(1667329132, 1734440037)"

    def __init__(self, url: str) -> None:
        self._connector = Connector(url)
        self.place = self._connector.place
        self.engine = create_engine(
            "postgresql+psycopg://",
            creator=self._connector.connect,
            pool_pre_ping=True,
            pool_timeout=LOCK_WAIT_SECONDS,
            hide_parameters=True,
            use_native_hstore=False,
        )
        self.engine.dialect.statement_compiler = _Compiler
        event.listen(self.engine, "checkin", _limit_time_again)

    def exists(self) -> bool:
        with transaction(self) as connection:
            return inspect(connection).has_table(FINGERPRINT)

    def prepare(self) -> None:
        with transaction(self) as connection:
            tables, is_suitable = inspect(connection).get_table_names(), connection.scalar(text(_COMPARES_AS_SQLITE))
        if not is_suitable:
            raise StateError(f"The state cannot be in {self.place}, which compares text differently. Use: {_CREATE}")
        if tables and FINGERPRINT not in tables:
            raise StateError(f"The state cannot be in {self.place}, which holds other tables. Use: {_CREATE}")

    def fingerprint(self) -> str:
        with transaction(self) as connection:
            return _fingerprint(connection)

    def keep_fingerprint(self, own: str) -> str:
        with transaction(self, writes=True) as connection:
            if known := _fingerprint(connection):
                return known
            connection.execute(text(f"CREATE TABLE {FINGERPRINT} (digest text PRIMARY KEY)"))
            connection.execute(text(f"INSERT INTO {FINGERPRINT} VALUES (:own)"), {"own": own})
            return own

    def allow_long_work(self, connection: Connection) -> None:
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        cast(BoundedConnection, connection.connection.driver_connection).answer_seconds = math.inf

    def resume_numbering(self, connection: Connection) -> None:
        for table in metadata.sorted_tables:
            if (column := table.autoincrement_column) is not None:
                sequence = f"pg_get_serial_sequence('{table.name}', '{column.name}')"
                connection.execute(text(f"SELECT setval({sequence}, max({column.name})) FROM {table.name}"))

    def join(self) -> Process:
        return SessionProcess(self._connector, self.living)

    def living(self) -> set[str]:
        with transaction(self) as connection:
            return set(connection.exec_driver_sql(LIVING).scalars())


def _fingerprint(connection: Connection) -> str:
    is_kept = inspect(connection).has_table(FINGERPRINT)
    return connection.exec_driver_sql(f"SELECT digest FROM {FINGERPRINT}").scalar_one() if is_kept else ""


def _limit_time_again(connection: BoundedConnection | None, _record: object) -> None:
    if connection is not None:
        connection.answer_seconds = ANSWER_SECONDS
