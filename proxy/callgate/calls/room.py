"""An amount of memory, for which requests wait in the order that they came."""

import asyncio
from collections import deque
from contextlib import suppress

MAX_WAITING = 256  # the server has read the start of each one's body
WAIT_SECONDS = 120

_Place = tuple[asyncio.Future[None], int]


class Room:
    def __init__(self, size: int) -> None:
        self._size, self._used = size, 0
        self._waiting: deque[_Place] = deque()

    async def take(self, size: int) -> bool:
        """False if the line or the wait is too long. What is larger than the room gets it alone."""
        if not self._waiting and self._fits(size):
            self._used += size
            return True
        if len(self._waiting) >= MAX_WAITING:
            return False
        self._waiting.append(place := (asyncio.get_running_loop().create_future(), size))
        try:
            is_taken = bool((await asyncio.wait([place[0]], timeout=WAIT_SECONDS))[0])
        except asyncio.CancelledError:
            self._leave_line(place)
            raise
        if not is_taken:
            self._leave_line(place)
        return is_taken

    def add(self, size: int) -> None:
        """For memory that is in use already. A negative size gives it back."""
        self._used += size
        while self._waiting and self._fits(self._waiting[0][1]):
            turn, wanted = self._waiting.popleft()
            self._used += wanted
            turn.set_result(None)

    def _fits(self, size: int) -> bool:
        return not self._used or self._used + size <= self._size

    def _leave_line(self, place: _Place) -> None:
        with suppress(ValueError):
            self._waiting.remove(place)
        self.add(-place[1] if place[0].done() else 0)
