"""`limit`: at most so many calls in any stretch of time, whichever process serves them."""

import asyncio
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from weakref import WeakValueDictionary

from callgate.calls.call import Call
from callgate.calls.refusal import RefusalError
from callgate.policy.obligations import Obligation, seconds_in
from callgate.state.contexts import holder_of
from callgate.state.limits import Block, hand_back, take_block
from callgate.state.store import StateError, Store
from callgate.wire.jsontext import dump

Counter = tuple[object, ...]  # without the limit's number of calls, so that an edit to that keeps the count


class Limiter:
    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self._store, self._clock = store, clock
        self._blocks: dict[Counter, Block] = {}
        self._turns: WeakValueDictionary[Counter, asyncio.Lock] = WeakValueDictionary()

    async def take(self, call: Call, limit: Obligation) -> Block:
        """Raises RefusalError or StateError."""
        counter = _counter(call, limit)
        if block := self._take_from_memory(counter, limit):
            return block
        async with self._turns.setdefault(counter, asyncio.Lock()):
            if block := self._take_from_memory(counter, limit):
                return block
            taken = await self._store.run(self._renew, counter, limit, _retired(self._blocks.pop(counter, None)))
            if isinstance(taken, float):
                raise _limited(limit, math.ceil(taken))
            if taken.left:
                self._blocks[counter] = taken
            return taken

    async def give_back(self, blocks: Iterable[Block]) -> None:
        """For a call that another gate has refused. If that fails, the call stays counted."""
        now, closed = self._clock(), []
        for block in blocks:
            if now < block.usable_until:
                block.left += 1
            else:
                closed.append((block, 1))
        await self._hand_back(closed)

    async def tidy(self, *, everything: bool = False) -> None:
        """Lets other processes have the calls that this one took and did not use."""
        now = self._clock()
        over = [counter for counter, block in self._blocks.items() if everything or now >= block.usable_until]
        await self._hand_back([unused for counter in over for unused in _retired(self._blocks.pop(counter))])

    def _take_from_memory(self, counter: Counter, limit: Obligation) -> Block | None:
        block, now = self._blocks.get(counter), self._clock()
        if block is None or not block.left or now >= block.usable_until or block.limit != limit.setting["calls"]:
            return None
        block.left -= 1
        block.last_used = now
        return block

    def _renew(self, counter: Counter, limit: Obligation, earlier: list[tuple[Block, int]]) -> Block | float:
        calls, period = int(limit.setting["calls"]), seconds_in(limit.setting["per"])
        with self._store.write() as connection:
            for block, unused in earlier:
                hand_back(connection, block, unused)
            return take_block(connection, dump(counter).decode(), calls, period, self._clock())

    async def _hand_back(self, blocks: list[tuple[Block, int]]) -> None:
        def write() -> None:
            with self._store.write() as connection:
                for block, unused in blocks:
                    hand_back(connection, block, unused)

        if blocks:
            with suppress(StateError):
                await self._store.run(write)


def _counter(call: Call, limit: Obligation) -> Counter:
    setting, judged, principal = limit.setting, call.policy_input, call.caller.principal
    by, each = setting.get("by"), setting.get("each")
    who = (
        None if by == "site" else (principal.account, holder_of(principal.key_id)) if by == "key" else principal.account
    )
    if each == "tool":
        is_listed = judged["method"] in ("tools/call", "prompts/get")  # callers choose other names freely
        what = (judged["upstream"], judged["backend"], judged["method"], is_listed and judged["name"])
    else:
        what = each and judged["tool"]["feature"]
    return limit.rule, judged["site"], who, what, setting["per"]


def _retired(block: Block | None) -> list[tuple[Block, int]]:
    if block is None:
        return []
    block.usable_until = 0
    return [(block, block.left)]


def _limited(limit: Obligation, seconds: int) -> RefusalError:
    text = (
        f"The rule `{limit.rule}` allows {limit.setting['calls']:,} such calls in {limit.setting['per']}, and they are "
        f"used up. Nothing was run. Try again in {seconds:,} seconds."
    )
    return RefusalError("RATE_LIMITED", text, rule=limit.rule, status="rate_limited", retry_after=seconds)
