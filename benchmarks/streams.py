"""Holds many streams open through a fresh Callgate, and watches its memory while events flow and streams turn over."""

import asyncio
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle
from statistics import median

from msgspec import json

from benchmarks.load import Caller, Endpoint, Question, WrongAnswerError, connect
from benchmarks.upstream import CHANGED

STREAMS = 1000
CYCLES = 80  # in each, a tenth of the streams are replaced, and then every stream gets an event
_TURNOVER = 10
_DEADLINE_SECONDS = 60  # for one cycle


@dataclass(frozen=True)
class StreamFigures:
    streams: int
    more_mb: float  # the most that was seen, beyond what the process held before the first stream
    growth_mb: float  # from the soak's second quarter to its last. By the second, every stream has been replaced.
    idle_cpu_percent: float
    replaced: int
    events: int


class Listener(Caller):
    """A client that holds one stream: a subscription, or in the legacy era a session's GET."""

    is_open = False

    async def open(self) -> None:
        await self.greet()
        if self.endpoint.legacy:  # its first call opens its own session with the upstream
            await self.ask(_call("read_note"))
            request = self.http_request("GET")
        else:
            message, headers = self.request_for("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
            request = self.http_request("POST", json.encode(message), headers)
        self.is_open, self._started, self.told = True, asyncio.Event(), asyncio.Event()
        self.transport.write(request)
        await self._started.wait()
        if self.status != 200:
            raise WrongAnswerError(f"A stream was refused with HTTP {self.status}.")

    async def close(self, through: Caller) -> None:
        self.transport.close()
        if self.endpoint.legacy:
            await through.exchange(self.http_request("DELETE"))
            if through.status != 200:
                raise WrongAnswerError(f"Ending a session gave HTTP {through.status}.")

    def on_headers_complete(self) -> None:
        if self.is_open:
            self._started.set()

    def on_body(self, body: bytes) -> None:
        if not self.is_open:
            super().on_body(body)
        elif CHANGED.encode() in body:
            self.told.set()


def _call(tool: str) -> Question:
    params = {"name": tool, "arguments": {"path": "/srv/project/a.md"}}
    return Question("tools/call", params, lambda result: result["content"][0]["text"].startswith(tool))


async def soak(endpoint: Endpoint, keys: list[str], streams: int, cycles: int, idle_seconds: float) -> StreamFigures:
    """Raises WrongAnswerError unless every open stream gets every event."""
    clients: Iterator[Endpoint] = cycle(replace(endpoint, key=key, caller=Listener) for key in keys)
    listeners: deque[Listener] = deque()
    batch = streams // _TURNOVER

    async def open_one() -> None:
        listeners.append(listener := await connect(next(clients)))
        await listener.open()

    async def announce() -> None:
        for listener in listeners:
            listener.told.clear()
        await announcer.ask(_call("read_and_announce"))
        for listener in listeners:
            await listener.told.wait()

    def megabytes() -> float:
        return endpoint.process.memory_info().rss / 1e6

    announcer = await connect(endpoint)
    try:
        await announcer.greet()
        await announce()
        before, samples = megabytes(), []
        for number in range(-_TURNOVER, cycles):
            async with asyncio.timeout(_DEADLINE_SECONDS):
                for _ in range(batch if number >= 0 else 0):
                    await listeners.popleft().close(announcer)
                await asyncio.gather(*(open_one() for _ in range(batch)))
                if number >= 0:
                    await announce()
                    samples.append(megabytes())
        await asyncio.sleep(idle_seconds / 10)
        cpu_before = sum(endpoint.cpu_seconds())
        await asyncio.sleep(idle_seconds)
        idle = 100 * (sum(endpoint.cpu_seconds()) - cpu_before) / idle_seconds
    except TimeoutError:
        raise WrongAnswerError("A stream did not open, or missed an event.") from None
    finally:
        for caller in (announcer, *listeners):
            caller.transport.close()
    quarter = cycles // 4
    growth = median(samples[-quarter:]) - median(samples[quarter : 2 * quarter])
    return StreamFigures(streams, max(samples) - before, growth, idle, batch * cycles, streams * cycles)
