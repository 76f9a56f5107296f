"""One account's turns on the event loop, which cannot interrupt a step that has begun."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

ROUND = 16  # plain calls that may start before the loop looks at its sockets again
_LONG_SECONDS = 0.002
_REST = 0.5  # of the round's time, which leaves others a third


class Turns:
    """Lets work start a round at a time. While others use the proxy, a long round is followed by a rest."""

    def __init__(self, has_company: Callable[[], bool], clock: Callable[[], float] = time.thread_time) -> None:
        self._has_company, self._clock = has_company, clock
        self._waiting: deque[tuple[asyncio.Future[None], int]] = deque()
        self._spent = 0  # in this round; at 0 there is none
        self._began_at = 0.0

    async def take(self, cost: int) -> None:
        """`cost` is in plain calls."""
        if self._spent >= ROUND:
            self._waiting.append((turn := asyncio.get_running_loop().create_future(), cost))
            await turn
            return
        if not self._spent:
            self._time_round()
        self._spent += cost

    def _time_round(self) -> None:
        self._began_at = self._clock()
        asyncio.get_running_loop().call_soon(self._end_round)

    def _end_round(self) -> None:
        took = self._clock() - self._began_at
        if took > _LONG_SECONDS and self._spent >= ROUND and self._has_company():
            asyncio.get_running_loop().call_later(took * _REST, self._next_round)
        else:
            self._next_round()

    def _next_round(self) -> None:
        self._spent = 0
        while self._waiting and self._spent < ROUND:
            turn, cost = self._waiting.popleft()
            if not turn.cancelled():
                turn.set_result(None)
                self._spent += cost
        if self._spent:
            self._time_round()
