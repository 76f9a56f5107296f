"""Against a naive sliding window, with two processes that share the state, on a clock of the test's own."""

import math
import random
from types import SimpleNamespace

import pytest

from callgate.calls.refusal import RefusalError
from callgate.gates.limiting import Limiter
from callgate.identity.principal import Principal
from callgate.policy.obligations import Obligation

pytestmark = pytest.mark.anyio

PERIOD = 60
CALL = SimpleNamespace(policy_input={"site": "demo"}, caller=SimpleNamespace(principal=Principal("demo", "ann")))


class Window:
    def __init__(self, store, calls):
        self.now, self.passed = 1000.0, []
        self.limit = Obligation("limit", "pace", {"calls": calls, "per": f"{PERIOD}s"})
        self.processes = [Limiter(store, lambda: self.now) for _ in range(2)]

    def within(self, seconds):
        return [moment for moment in self.passed if moment > self.now - seconds]

    async def call(self, process=0, *, refused_later=False):
        """None, or the seconds to wait."""
        try:
            block = await self.processes[process].take(CALL, self.limit)
        except RefusalError as refusal:
            return refusal.receipt["retry_after"]
        if refused_later:
            await self.processes[process].give_back([block])
        else:
            self.passed.append(self.now)
        return None


@pytest.mark.parametrize("calls", [1, 2, 7])
async def test_a_small_limit_is_exact(deployment, calls):
    window, chance = Window(deployment.store, calls), random.Random(calls)
    for _ in range(120):
        window.now += chance.choice([0, 0, 0.25, 1, 10, 30, PERIOD])
        recent = window.within(PERIOD)
        expected = math.ceil(recent[0] + PERIOD - window.now) if len(recent) == calls else None
        assert await window.call(chance.randrange(2), refused_later=chance.random() < 0.2) == expected


async def test_a_large_limit_is_never_passed_and_refuses_only_a_little_early(deployment):
    window, chance, refusals = Window(deployment.store, 300), random.Random(0), 0
    for _ in range(900):
        if step := chance.choice([0] * 30 + [0.25, 1, 3]):
            window.now += step
            for process in window.processes:
                await process.tidy()
        if await window.call(chance.randrange(2), refused_later=chance.random() < 0.1):
            refusals += 1
            assert len(window.within(PERIOD + PERIOD / 60)) >= 300 - 3
        assert len(window.within(PERIOD)) <= 300
    assert refusals > 10 < len(window.passed) - 300


async def test_one_process_gets_all_of_a_large_limit(deployment):
    window = Window(deployment.store, 1234)
    assert [await window.call() for _ in range(1235)] == [None] * 1234 + [PERIOD]
    window.now += PERIOD - 0.5
    assert await window.call() == 1
    window.now += 0.5
    assert await window.call() is None


async def test_a_limit_of_none(deployment):
    assert await Window(deployment.store, 0).call() == PERIOD
