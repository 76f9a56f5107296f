"""What goes back to an MCP client: a reply to a POST, or a legacy session's stream."""

import asyncio

from callgate.calls.session import EventStream, Session
from callgate.doors.exchange import Exchange
from callgate.wire import eras, sse
from callgate.wire.errors import CANCELLED, MalformedError, RpcError
from callgate.wire.jsonrpc import Json, RequestId, failure, success
from callgate.wire.jsontext import dump


class Reply:
    """Plain JSON, unless something must be sent ahead of it."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self.request_id: RequestId | None = None
        self.session: Session | None = None
        self._kept: EventStream | None = None

    async def emit(self, message: Json) -> None:
        await self._exchange.stream(self._event(message))

    async def succeed(self, result: Json, now: float) -> None:
        await self._finish(success(self.request_id, result), 200, now)

    async def fail(self, error: RpcError, now: float) -> None:
        await self._finish(failure(self.request_id, error), error.status, now)

    async def _finish(self, message: Json, status: int, now: float) -> None:
        if not self._exchange.streaming:
            await self._exchange.respond(status, dump(message))
            return
        event = self._event(message)
        if self.session and self._kept:
            self.session.finish_stream(self._kept, now)
        await self._exchange.stream(event, last=True)

    def _event(self, message: Json) -> bytes:
        if self.session is None:
            return sse.frame(dump(message))
        if self._kept:
            return self._kept.add(message)
        self._kept = self.session.new_stream()
        return priming_event(self.session, self._kept) + self._kept.add(message)


def priming_event(session: Session, stream: EventStream) -> bytes:
    """Gives the client an id to resume from. Clients of earlier versions choke on an event with no data."""
    if session.client.version != eras.LEGACY[-1]:
        return b""
    return b"id: %b\nretry: 1000\ndata:\n\n" % stream.event_id(stream.delivered).encode()


async def follow_stream(session: Session, last_event_id: str | None, exchange: Exchange) -> None:
    """Serve the session's standing stream, or the rest of one that was cut off."""
    stream = session.standing_stream
    if last_event_id:
        number, _, position = last_event_id[:40].partition("-")
        if not (number.isdecimal() and position.isdecimal() and int(number) in session.streams):
            raise MalformedError("The stream of this Last-Event-ID is no longer kept.")
        stream = session.streams[int(number)]
        stream.delivered = int(position)
    reader = ("stream", stream.number)
    if end_earlier := session.running.get(reader):
        end_earlier(RpcError(CANCELLED, "Another request has taken over this stream."))
    session.running[reader] = exchange.end
    exchange.has_body = exchange.ends_with_client = exchange.standing = True
    try:
        await exchange.stream(sse.KEEP_ALIVE)
        while stream.finished_at is None:
            await exchange.stream(stream.take_undelivered())
            await stream.changed.wait()
        rest = stream.take_undelivered()
    except asyncio.CancelledError:
        exchange.take_ending()
        rest = b""
    finally:
        if session.running.get(reader) == exchange.end:
            del session.running[reader]
    await exchange.stream(rest, last=True)
