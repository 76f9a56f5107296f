"""One HTTP request and its response, on plain ASGI, and the watch over those that stay open."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from callgate.calls.admission import Admission
from callgate.calls.call import Caller
from callgate.calls.refusal import StoppedError
from callgate.upstreams.background import in_background
from callgate.wire import sse
from callgate.wire.errors import CANCELLED, INTERNAL_ERROR, MalformedError, RpcError

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]

_TICK_SECONDS = 0.2
_BODY_TICKS = 300  # a minute to send the body
_KEEP_ALIVE_TICKS = 75
_JSON = (b"content-type", b"application/json")
_STREAM = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")]


def read_headers(scope: Scope) -> dict[str, str]:
    """A repeated header is joined, as HTTP says. A check then sees both values, whichever a reader would take."""
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
    if len(headers) < len(scope["headers"]):
        values: dict[bytes, list[bytes]] = {}
        for name, value in scope["headers"]:
            values.setdefault(name, []).append(value)
        return {name.decode("latin-1"): b", ".join(parts).decode("latin-1") for name, parts in values.items()}
    return headers


class Exchange:
    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send, self._task = receive, send, asyncio.current_task()
        self.headers = [(b"cache-control", b"no-store")]  # of the response
        self.caller: Caller | None = None
        self.reply: Any = None  # the door's, for an error that comes once it has begun
        self.complete = self.has_body = self.streaming = self.ends_with_client = False
        self.standing = False  # it waits for news, and would never finish by itself
        self.ended_by: RpcError | None = None
        self.listener: asyncio.Task[None] | None = None
        self.ticks = 0

    async def read_body(self, declared_length: str | None, limit: int) -> bytes:
        """Raises MalformedError."""
        chunks, size = [], 0
        while size <= limit and not (declared_length and int(declared_length) > limit):
            chunk, has_more = await self.read_chunk()
            chunks.append(chunk)
            size += len(chunk)
            if not has_more and size <= limit:
                self.has_body = True
                return b"".join(chunks)
        raise MalformedError(f"The request is over {limit:,} bytes.", data={"code": "REQUEST_TOO_LARGE"}, status=413)

    async def read_chunk(self) -> tuple[bytes, bool]:
        """And whether more follows. Raises MalformedError."""
        event = await self._receive()
        if event["type"] != "http.request":
            raise MalformedError("The request was cut short.")
        return event["body"], event.get("more_body", False)

    async def respond(self, status: int, body: bytes = b"") -> None:
        headers = [*self.headers, (b"content-length", b"%d" % len(body))]
        await self._send(
            {"type": "http.response.start", "status": status, "headers": [*headers, _JSON] if body else headers}
        )
        await self._send({"type": "http.response.body", "body": body})

    async def stream(self, events: bytes, *, last: bool = False) -> None:
        if not self.streaming:
            self.streaming = True
            await self._send({"type": "http.response.start", "status": 200, "headers": self.headers + _STREAM})
        self.complete = last
        await self._send({"type": "http.response.body", "body": events, "more_body": not last})

    def end(self, reason: RpcError) -> None:
        """Interrupt whatever the request is waiting for."""
        self.ended_by = reason
        if self._task:
            self._task.cancel(reason)

    def take_ending(self) -> RpcError:
        """For a handler that has caught CancelledError: why. If the server is what cancelled it, that goes on."""
        if self.ended_by is None or self._task is None:
            raise asyncio.CancelledError
        self._task.uncancel()
        return self.ended_by

    async def wait_for_hang_up(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.end(RpcError(CANCELLED, "The client has gone."))


class Watch:
    """Looks at the requests that are still open five times a second, so that a quick one pays for none of this."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._open: set[Exchange] = set()
        self.add = self._open.add

    def remove(self, exchange: Exchange) -> None:
        self._open.discard(exchange)
        exchange.reply = None  # it points back, and a cycle would keep the whole request until the collector came
        if exchange.listener:
            exchange.listener.cancel()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            for exchange in list(self._open):
                await self._look_at(exchange)

    def end_standing_streams(self) -> None:
        for exchange in self._open:
            if exchange.standing:
                exchange.end(RpcError(INTERNAL_ERROR, "The proxy is shutting down."))

    def end_all(self) -> None:
        text = (
            "The proxy is shutting down, and could not wait for this call. It may have run: check before repeating it."
        )
        for exchange in self._open:
            exchange.end(RpcError(INTERNAL_ERROR, text, status=503))

    async def _look_at(self, exchange: Exchange) -> None:
        exchange.ticks += 1
        reason = exchange.ended_by  # still here: it is stuck on a client that does not read
        if reason is None and not exchange.has_body and exchange.ticks > _BODY_TICKS:
            reason = MalformedError("The body took over a minute to arrive.", status=408)
        if reason is None and (caller := exchange.caller):
            try:
                then, now = caller.context, (await self._admission.readmit(caller)).context
                if then and now and now.stops > then.stops and not exchange.standing:
                    reason = StoppedError()
            except RpcError as error:
                reason = error
        if exchange not in self._open:
            return
        if reason:
            exchange.end(reason)
        elif exchange.ends_with_client and exchange.listener is None:
            exchange.listener = asyncio.create_task(exchange.wait_for_hang_up())
        elif exchange.streaming and exchange.ticks % _KEEP_ALIVE_TICKS == 0:
            in_background(self._keep_alive(exchange))

    async def _keep_alive(self, exchange: Exchange) -> None:
        if exchange in self._open and not exchange.complete:
            await exchange.stream(sse.KEEP_ALIVE)
