"""One writer at a time, by an advisory lock. A writer that falls silent while others wait loses its turn."""

import logging
import time

from psycopg.errors import LockNotAvailable
from sqlalchemy import Connection, CursorResult
from sqlalchemy.exc import OperationalError

from callgate.state import LOCK_WAIT_SECONDS

log = logging.getLogger("callgate")

SILENCE_SECONDS: float = 3
TRY_SECONDS: float = 1  # so the waiting writers of a frozen machine leave the queue, and never get the lock
LONG_WORK = "callgate, in long work"  # as its `application_name`, and then it may be silent

_KEYS = 1667329132, 1734440037  # a lock on two 32-bit numbers has objsubid 2

# Nothing but this reaches a session that waits for the rest of a statement, or for its answer to be read.
_END_SILENT_HOLDER = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE (locktype, classid, objid, objsubid) = ('advisory', {_KEYS[0]}, {_KEYS[1]}, 2) AND granted
    AND datname = current_database() AND usename = current_user AND application_name != '{LONG_WORK}'
    AND wait_event_type = 'Client' AND state_change < clock_timestamp() - make_interval(secs => %s)
"""


def begin_turn(connection: Connection, first_query: str, seconds: float) -> CursorResult[str]:
    """All in one round trip. Each statement has a snapshot of its own, so the query sees what the last writer did."""
    begin = f"""
        BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{TRY_SECONDS}s';
        SELECT pg_advisory_xact_lock{_KEYS}; SET LOCAL lock_timeout = '{LOCK_WAIT_SECONDS}s'; {first_query}
    """
    deadline = time.monotonic() + seconds
    while True:
        try:
            return connection.exec_driver_sql(begin)
        except OperationalError as error:
            if not isinstance(error.orig, LockNotAvailable) or time.monotonic() >= deadline:
                raise
        connection.exec_driver_sql("ROLLBACK")
        if connection.exec_driver_sql(_END_SILENT_HOLDER, (SILENCE_SECONDS,)).scalar():
            log.warning("A frozen or cut-off process held up all writes to the state, so its write was undone.")
