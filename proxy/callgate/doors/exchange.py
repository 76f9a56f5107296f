"""One HTTP request and its response, on plain ASGI."""

import asyncio
import math
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from callgate.calls.call import Caller
from callgate.calls.shares import Share
from callgate.calls.turns import ROUND
from callgate.wire import sse
from callgate.wire.errors import CANCELLED, MalformedError, RpcError
from callgate.wire.jsontext import BYTES_FOR_A_VALUE, MAX_VALUES, parse_and_count

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]
Headers = list[tuple[bytes, bytes]]
SendWhole = Callable[[Send, Headers, bytes], bool]  # the server's, in a scope's state

ACCOUNT = "callgate.account"  # in a scope: who has shown a credential, so that its connection is kept over a stranger's
SMALL_BYTES = 4096  # a body that is not worth counting
_BUFFERED_BYTES = 2**16
_OPEN_WITHOUT_TURNS = 64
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
    # Most requests never change these.
    _text_bytes = _value_bytes = 0  # of its account's share
    due_at = keep_alive_at = 0.0  # when the watch must next look at it, and next show the client that it lives
    _is_over = _is_keeping_alive = False

    def __init__(self, receive: Receive, send: Send, send_whole: SendWhole | None = None) -> None:
        self._receive, self._send, self._send_whole, self._task = receive, send, send_whole, asyncio.current_task()
        self.headers = [(b"cache-control", b"no-store")]  # of the response
        self.caller: Caller | None = None
        self.share: Share | None = None
        self.reply: Any = None  # the door's, for an error that comes once it has begun
        self.delivering = False  # the last of the response is on its way, so no other answer can be given
        self.has_body = self.streaming = self.ends_with_client = False
        self.standing = False  # it waits for news, and would never finish by itself
        self.ended_by: RpcError | None = None
        self.listener: asyncio.Task[None] | None = None
        self.ticks = 0.0

    async def read_body(self, declared_length: str | None, limit: int) -> bytes:
        """Raises RpcError."""
        declared, chunks, size = int(declared_length or 0), [], 0
        if declared <= limit and (declared > SMALL_BYTES or (self.share and self.share.is_behind)):
            await self.make_room(declared)
        while size <= limit and declared <= limit:
            chunk, has_more = await self.read_chunk()
            chunks.append(chunk)
            size += len(chunk)
            if not has_more and size <= limit:
                self.has_body = True
                return b"".join(chunks)
            if size > SMALL_BYTES and not self._text_bytes:
                await self.make_room(limit)  # it has not said how large it is
        raise MalformedError(f"The request is over {limit:,} bytes.", data={"code": "REQUEST_TOO_LARGE"}, status=413)

    async def make_room(self, size: int) -> None:
        """For the body, in the account's share. Meanwhile nothing is read, which holds the client back."""
        if self.share:
            self.ticks = -math.inf  # this wait is not the client's slowness
            await self.share.take(self.share.text, size)
            self._text_bytes, self.ticks = self._text_bytes + size, 0

    async def parse(self, body: bytes) -> Any:
        """In the account's turn, if the body is large or one of many. Raises RpcError."""
        share, size = self.share, len(body)
        if share is None or size <= SMALL_BYTES:
            if share and share.debts:  # a short request does not show what it will cost, so this goes by the last
                share.debts -= 1
                await share.turns.take(ROUND)
            elif share and share.open > _OPEN_WITHOUT_TURNS:
                await share.turns.take(1)
            return parse_and_count(body)[0]
        share.text.add(size - self._text_bytes)
        self._text_bytes = size
        await share.take(share.values, at_most := min(size // 2, MAX_VALUES) * BYTES_FOR_A_VALUE)
        self._value_bytes = at_most
        await share.turns.take(size // SMALL_BYTES)
        value, count = parse_and_count(body)
        self._value_bytes = count * BYTES_FOR_A_VALUE
        share.values.add(self._value_bytes - at_most)
        return value

    def leave_share(self) -> None:
        if share := self.share:
            share.open -= 1
            if self._text_bytes:
                share.text.add(-self._text_bytes)
                share.values.add(-self._value_bytes)

    async def read_chunk(self) -> tuple[bytes, bool]:
        """And whether more follows. Raises MalformedError."""
        event = await self._receive()
        if event["type"] != "http.request":
            raise MalformedError("The request was cut short.")
        return event["body"], event.get("more_body", False)

    async def respond(self, status: int, body: bytes = b"") -> None:
        """Raises RpcError if the account has no room for a large body."""
        headers = [*self.headers, (b"content-length", b"%d" % len(body))]
        if body:
            headers.append(_JSON)
        start = {"type": "http.response.start", "status": status, "headers": headers}
        if len(body) > _BUFFERED_BYTES and self.share:
            await self._send_large(self.share, start, body, last=True)
            return
        self.delivering = True
        if not (status == 200 and self._send_whole and self._send_whole(self._send, headers, body)):
            await self._send(start)
            await self._send({"type": "http.response.body", "body": body})

    async def stream(self, events: bytes, *, last: bool = False) -> None:
        """Likewise."""
        if not self.streaming:
            await self._send({"type": "http.response.start", "status": 200, "headers": self.headers + _STREAM})
            self.streaming = True
        if len(events) > _BUFFERED_BYTES and self.share:
            await self._send_large(self.share, None, events, last=last)
            return
        self.delivering = self._is_over = last
        await self._send({"type": "http.response.body", "body": events, "more_body": not last})
        self.delivering = False  # a legacy call may go on, for a client that will resume the stream

    async def keep_alive(self) -> None:
        if not (self._is_over or self._is_keeping_alive):  # or they would pile up behind a client that does not read
            self._is_keeping_alive = True
            await self._send({"type": "http.response.body", "body": sse.KEEP_ALIVE, "more_body": True})
            self._is_keeping_alive = False

    async def _send_large(self, share: Share, start: dict[str, Any] | None, body: bytes, *, last: bool) -> None:
        """The server takes a body of any size at once. It is the message after it that waits for the client."""
        share.hold_reply(len(body))
        self.delivering = self._is_over = last
        try:
            if start:
                await self._send(start)
            await self._send({"type": "http.response.body", "body": body, "more_body": True})
            await self._send({"type": "http.response.body", "body": b"", "more_body": not last})
            self.delivering = False
        finally:
            share.hold_reply(-len(body))

    def end(self, reason: RpcError) -> None:
        """Interrupt whatever the request is waiting for."""
        self.ended_by, self.due_at = reason, 0.0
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


async def break_off(scope: Scope, receive: Receive) -> None:
    """For a reply that has begun and cannot be finished."""
    scope["state"]["hang_up"]()
    while (await receive())["type"] != "http.disconnect":  # or the server logs the reply as unfinished
        pass
