"""An event loop on which nothing waits: timers fire at once, in order, and a thread's work is done in place."""

import asyncio
import selectors
from collections.abc import Callable
from typing import Any


class _Hurried(selectors.SelectSelector):
    elapsed = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None:
            raise RuntimeError("A scenario waits for something that nothing will bring about.")
        self.elapsed += timeout
        return []


class InstantLoop(asyncio.SelectorEventLoop):
    """Its time is that of leases and pauses. The time of day is the stage's."""

    def __init__(self) -> None:
        super().__init__(selector := _Hurried())
        self._hurried = selector

    def time(self) -> float:
        return self._hurried.elapsed

    def skip(self, seconds: float) -> None:
        self._hurried.elapsed += seconds

    def run_in_executor(self, executor: object, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        done = self.create_future()
        try:
            done.set_result(func(*args))
        except Exception as error:
            done.set_exception(error)
        return done
