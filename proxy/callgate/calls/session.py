"""A legacy client's session. It belongs to the key that opened it."""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from copy import copy
from itertools import count

from callgate.calls.call import Call, Caller, Client
from callgate.wire.errors import CANCELLED, RpcError
from callgate.wire.jsonrpc import Json, RequestId
from callgate.wire.jsontext import dump
from callgate.wire.sse import frame

MAX_SESSIONS_FOR_AN_ACCOUNT = 2000
IDLE_SECONDS = 24 * 3600
_KEPT_EVENTS = 256
_KEPT_BYTES = 4 * 2**20
_KEPT_SECONDS = 60
_KEPT_STREAMS = 8


class EventStream:
    """The latest events of one stream, so that a client can pick it up again with Last-Event-ID."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.delivered = 0
        self.finished_at: float | None = None
        self.changed = asyncio.Event()
        self._events: deque[tuple[int, bytes]] = deque()
        self._last = self._bytes = 0

    def event_id(self, position: int) -> str:
        return f"{self.number}-{position}"

    def add(self, data: bytes) -> bytes:
        self._last += 1
        event = frame(data, self.event_id(self._last))
        self._events.append((self._last, event))
        self._bytes += len(event)
        while len(self._events) > 1 and (len(self._events) > _KEPT_EVENTS or self._bytes > _KEPT_BYTES):
            self._bytes -= len(self._events.popleft()[1])
        self.changed.set()
        return event

    def take_undelivered(self) -> bytes:
        events = b"".join(event for position, event in self._events if position > self.delivered)
        self.delivered = self._last
        self.changed.clear()
        return events


class Session:
    def __init__(self, caller: Caller, client: Client) -> None:
        self.id = secrets.token_urlsafe(24)
        self.caller = caller  # of the latest request
        self.client = client
        self.running: dict[object, Callable[[RpcError], None]] = {}  # how to end each request and stream
        self.asked: dict[RequestId, Callable[[Json], Awaitable[None]]] = {}  # how to answer each upstream's request
        self.when_over: dict[str, Callable[[], None]] = {}  # how to release each upstream
        self.subscriptions: dict[str, set[str]] = {}  # URIs by upstream, to renew if its session is lost
        self.listened_until = 0.0  # when its standing stream was last closed, on the monotonic clock
        self.resumable = False  # an upstream lets its replies be resumed, so the proxy does too
        self.standing_stream = EventStream(0)
        self.streams = {0: self.standing_stream}
        self._stream_numbers = count(1)

    async def push(self, message: Json) -> None:
        """Send a message that belongs to no request."""
        self.standing_stream.add(dump(message))

    def standing_call(self) -> Call:
        """Stands for the client in what belongs to no request."""
        return Call(self.caller, self.client, None, "", {}, self.push)

    def new_stream(self) -> EventStream:
        number = next(self._stream_numbers)
        self.streams[number] = EventStream(number)
        return self.streams[number]

    def finish_stream(self, stream: EventStream) -> None:
        """Only the last few to finish are kept: a client that is cut off comes back at once."""
        stream.finished_at = time.monotonic()
        stream.changed.set()
        finished = [other for other in self.streams.values() if other.finished_at is not None]
        for other in sorted(finished, key=lambda other: other.finished_at or 0)[:-_KEPT_STREAMS]:
            del self.streams[other.number]

    def forget_streams(self) -> None:
        for stream in list(self.streams.values()):
            if stream.finished_at is not None and stream.finished_at < time.monotonic() - _KEPT_SECONDS:
                del self.streams[stream.number]


class Sessions:
    def __init__(self) -> None:
        self._by_account: dict[tuple[str, str], dict[str, Session]] = {}

    def __iter__(self) -> Iterator[Session]:
        return iter([session for of_account in self._by_account.values() for session in of_account.values()])

    def open(self, caller: Caller, client: Client) -> Session:
        of_account = self._by_account.setdefault(caller.account, {})
        if len(of_account) >= MAX_SESSIONS_FOR_AN_ACCOUNT:
            self.close(min(of_account.values(), key=lambda session: (bool(session.running), session.caller.now)))
        session = client.session = Session(caller, client)
        of_account[session.id] = session
        return session

    def find(self, caller: Caller, session_id: str) -> Session | None:
        session = self._by_account.get(caller.account, {}).get(session_id)
        if session is None or session.caller.principal.key_id != caller.principal.key_id:
            return None
        session.caller = caller
        return session

    def close(self, session: Session) -> None:
        if self._by_account[session.caller.account].pop(session.id, None):
            for end in list(session.running.values()):
                end(RpcError(CANCELLED, "The session has ended."))
            for clean_up in session.when_over.values():
                clean_up()
            session.client = copy(session.client)  # calls that are still ending keep theirs
            session.client.session = None  # or the two would keep each other in memory

    def sweep(self, now: float) -> None:
        for session in self:
            session.forget_streams()
            if not session.running and session.caller.now < now - IDLE_SECONDS:
                self.close(session)
