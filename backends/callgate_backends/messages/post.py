"""All of a site's messages and memos. Every method belongs off the event loop."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec
from sqlalchemy import func, insert, select

from callgate_backends.messages.mailbox import Mailbox
from callgate_backends.surroundings import Actor, SiteResources
from callgate_backends.tables import messages

T = TypeVar("T")


class Post:
    def __init__(self, site: SiteResources) -> None:
        self._site, self._state = site.id, site.host.state

    def with_mailbox(self, owner: Actor, work: Callable[[Mailbox], T], writes: bool = False) -> T:
        with self._state.write() if writes else self._state.read() as connection:
            return work(Mailbox(connection, self._site, owner))

    def stored_bytes(self) -> int:
        with self._state.read() as connection:
            return int(connection.scalar(select(func.sum(messages.c.size)).filter_by(site=self._site)) or 0)

    def snapshot(self, path: Path) -> None:
        with self._state.read() as connection, path.open("wb") as file:
            for row in connection.execute(select(messages).filter_by(site=self._site)):
                file.write(msgspec.json.encode(row._asdict()) + b"\n")

    def restore(self, path: Path) -> None:
        """It brings back what was deleted, and takes no later message away from its reader."""
        with self._state.write() as connection, path.open("rb") as file:
            present = set(connection.scalars(select(messages.c.id).filter_by(site=self._site)))
            for row in map(msgspec.json.decode, file):
                if row["id"] not in present:
                    connection.execute(insert(messages), row)
