"""Keeps a write within the room that the site has. Its text does not say how much it stores, so that is measured."""

from callgate_backends.postgres.sessions import Session, Watch
from callgate_backends.surroundings import Rejudge
from callgate_backends.toolkit import ToolError

SLACK_BYTES = 2**20  # even a TRUNCATE takes a few pages before its commit frees the rest
_SIZES = """SELECT pg_catalog.pg_database_size(pg_catalog.current_database()),
    pg_catalog.pg_total_relation_size('callgate.images'::pg_catalog.regclass)"""


class Room:
    def __init__(self, most_saved_bytes: int) -> None:
        self._most_saved_bytes = most_saved_bytes
        self.stored_bytes = self._saved_bytes = 0

    async def measure(self, session: Session) -> None:
        self.stored_bytes, self._saved_bytes = await _sizes(session)

    def guard(self, rejudge: Rejudge | None) -> Watch:
        """For a write that starts now. Files grow before the commit, so any session can tell."""
        known, most_saved = self.stored_bytes, max(self._saved_bytes, self._most_saved_bytes)

        async def require_room(session: Session) -> None:
            stored, saved = await _sizes(session)
            if saved > most_saved:
                text = "The rows that writes have saved would pass `backups.agent_bytes`. Ask an operator to raise it."
                raise ToolError("CANNOT_BACK_UP", f"{text} Nothing was changed.")
            added = stored - known
            if rejudge and added > SLACK_BYTES and (objection := await rejudge({"added_bytes": added})):
                text = f"This grew the database by {added:,} bytes, and was rolled back."
                raise ToolError("POLICY_DENIED", f"{text} {objection}")

        return require_room


async def _sizes(session: Session) -> tuple[int, int]:
    """Of the site's own data, and of the rows saved from its writes."""
    [(whole, saved)] = await session.rows(_SIZES)
    return whole - saved, saved
