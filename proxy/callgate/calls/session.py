"""A legacy client's session. It belongs to the key that opened it."""

import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from copy import copy
from itertools import count

from callgate.calls.call import Call, Caller, Client
from callgate.calls.event_stream import EventStream, KeptEvents
from callgate.wire.errors import CANCELLED, RpcError
from callgate.wire.jsonrpc import Json, RequestId
from callgate.wire.jsontext import BYTES_FOR_A_VALUE, dump

MAX_SESSIONS_FOR_AN_ACCOUNT = 2000
MAX_INTRODUCTIONS_BYTES = 64 * 2**20  # of one account's sessions, once parsed
IDLE_SECONDS = 24 * 3600
_KEPT_SECONDS = 60
_KEPT_STREAMS = 8


class Session:
    def __init__(self, caller: Caller, client: Client, kept: KeptEvents, process: str) -> None:
        self.id = f"{process}.{secrets.token_urlsafe(24)}"  # so that another process knows where to find it
        self.caller = caller  # of the latest request
        self.client = client
        self.running: dict[object, Callable[[RpcError], None]] = {}  # how to end each request and stream
        self.asked: dict[RequestId, Callable[[Json], Awaitable[None]]] = {}  # how to answer each upstream's request
        self.when_over: dict[str, Callable[[], None]] = {}  # how to release each upstream
        self.subscriptions: dict[str, set[str]] = {}  # URIs by upstream, to renew if its session is lost
        self.listened_until = 0.0  # when its standing stream was last closed, on the monotonic clock
        self.resumable = False  # an upstream lets its replies be resumed, so the proxy does too
        self.size = _parsed_size([client.capabilities, client.info])
        self._kept = kept
        self.standing_stream = EventStream(0, kept)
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
        self.streams[number] = EventStream(number, self._kept)
        return self.streams[number]

    def finish_stream(self, stream: EventStream) -> None:
        """Only the last few to finish are kept: a client that is cut off comes back at once."""
        stream.finished_at = time.monotonic()
        stream.changed.set()
        finished = [other for other in self.streams.values() if other.finished_at is not None]
        for other in sorted(finished, key=lambda other: other.finished_at or 0)[:-_KEPT_STREAMS]:
            self.streams.pop(other.number).drop_events()

    def forget_streams(self) -> None:
        for stream in list(self.streams.values()):
            if stream.finished_at is not None and stream.finished_at < time.monotonic() - _KEPT_SECONDS:
                self.streams.pop(stream.number).drop_events()

    def forget_all(self) -> None:
        """What its last requests still send is no longer counted against the account."""
        self._kept = KeptEvents()
        for stream in self.streams.values():
            stream.drop_events()
            stream.kept = self._kept


def _parsed_size(value: object) -> int:
    text = dump(value)
    return len(text) + BYTES_FOR_A_VALUE * sum(map(text.count, b",[{"))


class Sessions:
    def __init__(self, process: str) -> None:
        self._process = process
        self._by_account: dict[tuple[str, str], dict[str, Session]] = {}
        self._kept: defaultdict[tuple[str, str], KeptEvents] = defaultdict(KeptEvents)
        self._sizes: Counter[tuple[str, str]] = Counter()

    def __iter__(self) -> Iterator[Session]:
        return iter([session for of_account in self._by_account.values() for session in of_account.values()])

    def open(self, caller: Caller, client: Client) -> Session:
        of_account = self._by_account.setdefault(caller.account, {})
        while len(of_account) >= MAX_SESSIONS_FOR_AN_ACCOUNT or self._sizes[caller.account] > MAX_INTRODUCTIONS_BYTES:
            self.close(min(of_account.values(), key=lambda session: (bool(session.running), session.caller.now)))
        session = client.session = Session(caller, client, self._kept[caller.account], self._process)
        of_account[session.id] = session
        self._sizes[caller.account] += session.size
        return session

    def find(self, caller: Caller, session_id: str) -> Session | None:
        session = self._by_account.get(caller.account, {}).get(session_id)
        if session is None or session.caller.principal.key_id != caller.principal.key_id:
            return None
        session.caller = caller
        return session

    def close(self, session: Session) -> None:
        if self._by_account[session.caller.account].pop(session.id, None):
            self._sizes[session.caller.account] -= session.size
            session.forget_all()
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
