"""Where SQLAlchemy must speak to PostgreSQL otherwise than it would."""

from typing import Any

from sqlalchemy import Integer
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.postgresql.psycopg import PGCompiler_psycopg, PGDialect_psycopg

from callgate.state.database import UNANSWERED

URL = "postgresql+callgate://"
registry.register("postgresql.callgate", __name__, "Dialect")


class _Compiler(PGCompiler_psycopg):
    def render_bind_cast(self, type_: Any, dbapi_type: Any, sqltext: str) -> Any:
        """A number too large for its column then matches no row, where a cast to that width would fail."""
        if isinstance(dbapi_type, Integer):
            return sqltext
        return super().render_bind_cast(type_, dbapi_type, sqltext)  # type: ignore[no-untyped-call]


class Dialect(PGDialect_psycopg):
    statement_compiler = _Compiler
    supports_statement_cache = True

    def do_execute(self, cursor: Any, statement: str, parameters: Any, context: Any = None) -> None:
        """Of several statements, the last gives the result."""
        if not _is_put_off(cursor, statement, [parameters], context):
            cursor.execute(statement, parameters)
            while cursor.nextset():
                pass

    def do_executemany(self, cursor: Any, statement: str, parameters: Any, context: Any = None) -> None:
        if not _is_put_off(cursor, statement, parameters, context):
            cursor.executemany(statement, parameters)


def _is_put_off(cursor: Any, statement: str, rows: Any, context: Any) -> bool:
    if context and UNANSWERED.items() <= context.execution_options.items():
        cursor.connection.put_off(statement, rows)
        return True
    cursor.connection.catch_up()
    return False
