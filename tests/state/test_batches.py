import asyncio

import pytest

from callgate.state import StateError
from callgate.state.batches import MOST_IN_A_BATCH, Batches

pytestmark = pytest.mark.anyio


async def test_questions_share_trips_and_each_gets_its_own_answer(deployment):
    sizes = []
    batches = Batches(deployment.store, lambda numbers: sizes.append(len(numbers)) or [-n for n in numbers])
    gone, *others = (asyncio.create_task(batches.ask(n)) for n in range(MOST_IN_A_BATCH + 3))
    await asyncio.sleep(0)
    gone.cancel()
    assert await asyncio.gather(*others) == [-n for n in range(1, MOST_IN_A_BATCH + 3)]
    assert sizes == [MOST_IN_A_BATCH, 3]


async def test_a_failure_reaches_all_who_wait_and_nobody_later(deployment):
    def answer_all(numbers):
        if 0 in numbers:
            raise StateError("away")
        return numbers

    batches = Batches(deployment.store, answer_all)
    outcomes = await asyncio.gather(*map(batches.ask, range(MOST_IN_A_BATCH + 1)), return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} == {StateError}
    assert await batches.ask(1) == 1
