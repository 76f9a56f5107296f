"""Gives each call its `context`, from memory under a lease."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import select

from callgate.calls.call import Caller
from callgate.calls.refusal import state_unavailable
from callgate.identity.change import LEASE_SECONDS
from callgate.identity.directory import REMEMBERED_LIMIT
from callgate.identity.lease import Lease
from callgate.policy.decision import PolicyInput
from callgate.policy.inputs import context_input
from callgate.state.contexts import Context, changed_since, read_context
from callgate.state.store import StateError, Store
from callgate.state.tables import rights


class _Known(NamedTuple):
    context: Context
    unlabelled: PolicyInput  # what nearly every call gets
    everywhere_at: float  # when the other processes are sure to have it too


class Contexts:
    def __init__(self, store: Store, lease_clock: Callable[[], float] = time.monotonic) -> None:
        self._store, self._lease = store, Lease(self._catch_up, lease_clock)
        self._known: dict[tuple[str, str], _Known] = {}
        self._revision: int | None = None

    async def give_to(self, caller: Caller) -> None:
        """Once the message has been read, or a slow body could outwait a label. Raises RefusalError."""
        known = self._known.get(account := (caller.visit.site, caller.principal.account))
        if known is None or self._lease.clock() >= self._lease.ends:
            try:
                known = await self._learn(account)
            except StateError:
                raise state_unavailable() from None
        context, document, caller.context_spread_at = known
        if context.labels:
            document = {**document, "labels": sorted(context.labels_of(caller.principal.key_id, caller.now))}
        caller.context, caller.policy_input["context"] = context, document

    async def _learn(self, account: tuple[str, str]) -> _Known:
        await self._lease.hold()
        if known := self._known.get(account):
            return known
        revision = self._revision
        context = await self._store.run(self._read, account)
        unlabelled = context_input((), context.declared, stopped=context.stopped)
        known = _Known(context, unlabelled, time.monotonic() + LEASE_SECONDS)
        if revision == self._revision:  # else the news of a change may have overtaken this read
            if len(self._known) >= REMEMBERED_LIMIT:
                self._known.clear()
            self._known[account] = known
        return known

    def _read(self, account: tuple[str, str]) -> Context:
        with self._store.read() as connection:
            return read_context(connection, *account)

    async def _catch_up(self) -> None:
        self._revision, changed = await self._store.run(self._changes_since, self._revision)
        for account in changed:
            self._known.pop(account, None)

    def _changes_since(self, seen: int | None) -> tuple[int, list[tuple[str, str]]]:
        with self._store.read() as connection:
            revision = connection.execute(select(rights.c.revision)).scalar_one()
            return revision, [] if seen is None or seen == revision else changed_since(connection, seen)


async def until_known_everywhere() -> None:
    """After a change to a context."""
    await asyncio.sleep(LEASE_SECONDS + 0.002)  # the loop's timers may fire a millisecond early
