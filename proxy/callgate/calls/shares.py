"""How much of this process one account may use: open requests, memory and turns. More keys get it no more."""

import asyncio
import logging
import resource
import time
from collections.abc import Callable
from functools import cached_property

from callgate.calls.refusal import RefusalError
from callgate.calls.room import Room
from callgate.calls.turns import ROUND, Turns
from callgate.config.settings import Limits
from callgate.wire.errors import REFUSED, RpcError
from callgate_backends.threads import on_behalf_of

log = logging.getLogger("callgate")

_LARGE_READS = 8
_FILES_FOR_A_REQUEST = 4  # its connection and its upstream's, and as many again for everyone else
_COMPANY_SECONDS = 1
_WARNING_SECONDS = 60
_IDLE_SHARES = 1000


class BusyError(RpcError):
    def __init__(self, excess: str) -> None:
        text = f"This account has {excess}. Nothing was run. Try again when some have ended."
        super().__init__(REFUSED, text, {"status": "rate_limited", "code": "TOO_BUSY", "retry_after": 1}, status=429)


class Share:
    def __init__(self, account: tuple[str, str], shares: "Shares") -> None:
        self._account, self._shares, self._limit = account, shares, shares.max_bytes
        self.open = 0  # requests
        self.more_links = 0  # to upstreams, beyond one for each request
        self._unsent = 0  # bytes of large replies that clients have yet to take
        self.is_behind = False  # its clients must read before they may ask for more
        self.debts = 0  # large replies, each of which costs a later request a long turn
        self._warned_at = float("-inf")

    @cached_property
    def turns(self) -> Turns:
        return Turns(lambda: self._shares.has_company(self))

    @cached_property
    def text(self) -> Room:
        """For bodies as they came, and unsent replies."""
        return Room(self._limit)

    @cached_property
    def values(self) -> Room:
        """For what parsing makes of the bodies. In the same room, those that wait for it could fill it."""
        return Room(self._limit)

    @cached_property
    def large_reads(self) -> asyncio.Semaphore:
        """For large results on their way from upstreams."""
        return asyncio.Semaphore(_LARGE_READS)

    async def take(self, room: Room, size: int) -> None:
        """Raises RpcError."""
        if not await room.take(size):
            raise self.refusal(f"{self._limit:,} bytes in open requests and unread replies (`limits.held_bytes`)")

    def hold_reply(self, size: int) -> None:
        """Until the client has taken it: a negative size gives it back. Raises RpcError."""
        if size > 0 and self._unsent > 2 * self._limit:
            text = (
                f"This account's clients have left over {2 * self._limit:,} bytes of replies unread, "
                "so this one was dropped. The call may have run: check before repeating it."
            )
            raise RefusalError("REPLY_DROPPED", text, status="failed").as_error(503)
        if size > 0 and self.debts < self.open:
            self.debts += 1
        self._unsent += size
        self.is_behind = self._unsent > self._limit
        self.text.add(size)

    def refusal(self, excess: str) -> RpcError:
        if (now := self._shares.clock()) > self._warned_at + _WARNING_SECONDS:
            self._warned_at = now
            log.warning("The account %r is refused more: it has %s.", "/".join(self._account), excess)
        return BusyError(excess)


class Shares:
    def __init__(self, limits: Limits, clock: Callable[[], float] = time.monotonic) -> None:
        self._max_open = limits.open_requests
        self._max_links = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // _FILES_FOR_A_REQUEST
        self.max_bytes, self.clock = limits.held_bytes, clock
        self._by_account: dict[tuple[str, str], Share] = {}
        self._tidy_at = _IDLE_SHARES
        self._latest: Share | None = None
        self._alone_from = 0.0

    def enter(self, account: tuple[str, str]) -> Share:
        """Counts a request, until its door takes 1 from `open`. Raises RpcError."""
        share = self._by_account.get(account) or self._new(account)
        if share.open >= self._max_open:
            raise share.refusal(f"{self._max_open:,} requests and streams open (`limits.open_requests`)")
        if share.open + share.more_links >= self._max_links:
            raise share.refusal("as many connections as the proxy's limit on open files allows it (`ulimit -n`)")
        if share is not self._latest:
            if self._latest:
                self._alone_from = self.clock() + _COMPANY_SECONDS
            self._latest = share
        share.open += 1
        on_behalf_of.set(share)
        return share

    def has_company(self, share: Share) -> bool:
        return share is not self._latest or self.clock() < self._alone_from

    def _new(self, account: tuple[str, str]) -> Share:
        if len(self._by_account) >= self._tidy_at:
            self._by_account = {name: share for name, share in self._by_account.items() if share.open}
            self._tidy_at = 2 * len(self._by_account) + _IDLE_SHARES
        share = self._by_account[account] = Share(account, self)
        return share


def current_share() -> Share | None:
    """That of the request for which this code runs."""
    return share if isinstance(share := on_behalf_of.get(), Share) else None


async def large_read() -> Callable[[], None]:
    """Waits for the account's turn to read on in a large message from an upstream. Gives what ends that turn."""
    if (share := current_share()) is None:
        return lambda: None
    await share.large_reads.acquire()
    return share.large_reads.release


async def take_long_turn() -> None:
    """Before a step that keeps the event loop for many calls' time."""
    if share := current_share():
        await share.turns.take(ROUND)
