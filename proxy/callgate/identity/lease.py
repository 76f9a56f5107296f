"""How a process knows that what it remembers of the state is recent enough to act on."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import Generic, TypeVar

from sqlalchemy import Connection, select

from callgate.identity.change import LEASE_SECONDS
from callgate.state.store import Store
from callgate.state.tables import rights

REMEMBERED_LIMIT = 200_000
_REVISION = select(rights.c.revision)

Changed = TypeVar("Changed")
Name = TypeVar("Name")
Value = TypeVar("Value")


class Lease(Generic[Changed]):
    def __init__(
        self,
        store: Store,
        changed_since: Callable[[Connection, int], Collection[Changed]],
        forget: Callable[[Collection[Changed]], None],
        clock: Callable[[], float],
    ) -> None:
        """`forget` is called whenever the revision has moved, with what `changed_since` found."""
        self._store, self._changed_since, self._forget, self.clock = store, changed_since, forget, clock
        self.ends = float("-inf")
        self.revision: int | None = None
        self._renewal: asyncio.Task[None] | None = None

    async def hold(self) -> None:
        """Raises StateError."""
        asked_at = self.clock()
        while asked_at >= self.ends:  # a renewal that was under way may have started too long ago
            if self._renewal is None or self._renewal.done():
                self._renewal = asyncio.create_task(self._renew())
            await asyncio.shield(self._renewal)

    async def recall(self, memory: dict[Name, Value], name: Name, read: Callable[[], Awaitable[Value]]) -> Value:
        """From `memory`, which `forget` must change in place, or else by `read`. Raises StateError."""
        await self.hold()
        if name in memory:
            return memory[name]
        revision = self.revision
        value = await read()
        if revision == self.revision:  # else the news of a change may have overtaken this read
            if len(memory) >= REMEMBERED_LIMIT:
                memory.clear()
            memory[name] = value
        return value

    async def _renew(self) -> None:
        started_at = self.clock()
        revision, changed = await self._store.check(self._store.glance, partial(self._changes_since, self.revision))
        if revision != self.revision:
            self._forget(changed)
        self.revision, self.ends = revision, started_at + LEASE_SECONDS

    def _changes_since(self, seen: int | None, connection: Connection) -> tuple[int, Collection[Changed]]:
        """A change that comes between the two queries is only reported twice."""
        revision = connection.execute(_REVISION).scalar_one()
        return revision, () if seen is None or seen == revision else self._changed_since(connection, seen)
