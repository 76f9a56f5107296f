"""Callers that each send one request after another, and check every reply."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import httptools
import psutil
from msgspec import json

from benchmarks.upstream import LEGACY, MODERN, Json

_DEADLINE_SECONDS = 60  # beyond the time that was asked for
_SETTLE_SECONDS = 0.04  # Callgate logs a change's outcome after it has replied, and that work counts
_CLIENT = {"name": "benchmark", "version": "1"}
_ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": _CLIENT,
}


class WrongAnswerError(Exception):
    pass


@dataclass(frozen=True)
class Endpoint:
    process: psutil.Process
    port: int  # on loopback
    path: str = "/mcp"
    key: str = "unchecked"
    legacy: bool = False

    def cpu_seconds(self) -> float:
        """User and system time of all its threads, and of its children, living or ended."""
        return sum(sum(one.cpu_times()[:4]) for one in [self.process, *self.process.children(recursive=True)])


@dataclass(slots=True)
class Question:
    method: str
    params: Json
    is_right: Callable[[Json], bool]
    notifications: int = 0


@dataclass(frozen=True)
class Round:
    cpu_seconds: float
    seconds: float
    latencies: list[float]


class Caller(asyncio.Protocol):
    """One connection and, in the legacy era, one session."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._parser, self._ids = endpoint, httptools.HttpResponseParser(self), count(1)
        self._body: list[bytes] = []
        self._answered: asyncio.Future[None] | None = None
        self._head = (
            f"POST {endpoint.path} HTTP/1.1\r\nhost: 127.0.0.1:{endpoint.port}\r\n"
            f"authorization: Bearer {endpoint.key}\r\nuser-agent: benchmark\r\n"
            "content-type: application/json\r\naccept: application/json, text/event-stream\r\n"
        )

    async def greet(self) -> None:
        if self._endpoint.legacy:
            params = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": _CLIENT}
            await self.ask(Question("initialize", params, lambda result: result["protocolVersion"] == LEGACY))
            self._head += f"mcp-protocol-version: {LEGACY}\r\n"
            await self._post({"method": "notifications/initialized"})

    async def ask(self, question: Question) -> float:
        """The latency. Raises WrongAnswerError."""
        request_id, params, headers = next(self._ids), question.params, ""
        if not self._endpoint.legacy:
            params = {**params, "_meta": _ENVELOPE | params.get("_meta", {})}
            headers = f"mcp-protocol-version: {MODERN}\r\nmcp-method: {question.method}\r\n"
            headers += f"mcp-name: {params['name']}\r\n" if "name" in params else ""
        latency = await self._post({"id": request_id, "method": question.method, "params": params}, headers)
        body = b"".join(self._body)
        texts = [body] if body[:1] == b"{" else [line[6:] for line in body.splitlines() if line[:6] == b"data: "]
        *notifications, reply = [json.decode(text) for text in texts] or [{}]
        is_result = reply.get("id") == request_id and "result" in reply and not reply["result"].get("isError")
        if not (is_result and len(notifications) == question.notifications and question.is_right(reply["result"])):
            raise WrongAnswerError(f"HTTP {self._parser.get_status_code()}: {body[:600]!r}")
        return latency

    async def _post(self, message: Json, headers: str = "") -> float:
        body = json.encode({"jsonrpc": "2.0", **message})
        request = f"{self._head}{headers}content-length: {len(body)}\r\n\r\n".encode() + body
        self._body.clear()
        self._answered, start = asyncio.get_running_loop().create_future(), time.perf_counter()
        self.transport.write(request)
        await self._answered
        return time.perf_counter() - start

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_header(self, name: bytes, value: bytes) -> None:
        if name == b"mcp-session-id" and "mcp-session-id" not in self._head:
            self._head += f"mcp-session-id: {value.decode()}\r\n"

    def on_body(self, body: bytes) -> None:
        self._body.append(body)

    def on_message_complete(self) -> None:
        if self._answered and not self._answered.done():
            self._answered.set_result(None)

    def connection_lost(self, error: Exception | None) -> None:
        if self._answered and not self._answered.done():
            self._answered.set_exception(WrongAnswerError(f"The connection closed: {error}"))


@asynccontextmanager
async def _connected(endpoint: Endpoint, how_many: int) -> AsyncIterator[list[Caller]]:
    callers, loop = [], asyncio.get_running_loop()
    try:
        for _ in range(how_many):
            callers.append((await loop.create_connection(lambda: Caller(endpoint), "127.0.0.1", endpoint.port))[1])
            await callers[-1].greet()
        yield callers
    finally:
        for caller in callers:
            caller.transport.close()


async def _ask_all(callers: list[Caller], questions: Iterator[Question], until: float = float("inf")) -> list[float]:
    latencies = []

    async def keep_asking(caller: Caller) -> None:
        for question in questions:
            latencies.append(await caller.ask(question))
            if time.perf_counter() > until:
                break

    await asyncio.gather(*map(keep_asking, callers))
    return latencies


async def run_round(
    endpoint: Endpoint, questions: Iterator[Question], callers: int, warm_up_calls: int, seconds: float
) -> Round:
    async with asyncio.timeout(seconds + _DEADLINE_SECONDS), _connected(endpoint, callers) as connected:
        await _ask_all(connected, islice(questions, warm_up_calls))
        await asyncio.sleep(_SETTLE_SECONDS)
        cpu_before, start = endpoint.cpu_seconds(), time.perf_counter()
        latencies = await _ask_all(connected, questions, until=start + seconds)
        elapsed = time.perf_counter() - start
        await asyncio.sleep(_SETTLE_SECONDS)
        return Round(endpoint.cpu_seconds() - cpu_before, elapsed, latencies)
