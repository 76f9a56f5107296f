"""How a process knows that what it remembers of the state is recent enough to act on."""

import asyncio
from collections.abc import Awaitable, Callable

from callgate.identity.change import LEASE_SECONDS


class Lease:
    def __init__(self, catch_up: Callable[[], Awaitable[None]], clock: Callable[[], float]) -> None:
        """`catch_up` forgets whatever has changed."""
        self._catch_up, self.clock = catch_up, clock
        self.ends = float("-inf")
        self._renewal: asyncio.Task[None] | None = None

    async def hold(self) -> None:
        """Raises StateError."""
        asked_at = self.clock()
        while asked_at >= self.ends:  # a renewal that was under way may have started too long ago
            if self._renewal is None or self._renewal.done():
                self._renewal = asyncio.create_task(self._renew())
            await asyncio.shield(self._renewal)

    async def _renew(self) -> None:
        started_at = self.clock()
        await self._catch_up()
        self.ends = started_at + LEASE_SECONDS
