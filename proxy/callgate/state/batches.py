"""A trip to the state costs as much as several calls, so the questions that come together share one."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from callgate.state.store import Store

MOST_IN_A_BATCH = 500

Question = TypeVar("Question")
Answer = TypeVar("Answer")


class Batches(Generic[Question, Answer]):
    def __init__(
        self, store: Store, answer_all: Callable[[list[Question]], Sequence[Answer]], *, are_checks: bool = False
    ) -> None:
        """`answer_all` runs off the event loop, and answers in the order of the questions."""
        self._store, self._answer_all, self._are_checks = store, answer_all, are_checks
        self._queue: list[tuple[Question, asyncio.Future[Answer]]] = []
        self._trips: asyncio.Task[None] | None = None

    async def ask(self, question: Question) -> Answer:
        """By a trip that starts after this. Raises what `answer_all` does."""
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._queue.append((question, answer))
        if self._trips is None or self._trips.done():
            self._trips = asyncio.create_task(self._make_trips())
        return await answer

    async def _make_trips(self) -> None:
        while self._queue:
            batch, self._queue = self._queue[:MOST_IN_A_BATCH], self._queue[MOST_IN_A_BATCH:]
            try:
                run = self._store.check if self._are_checks else self._store.run
                answers = await run(self._answer_all, [question for question, _ in batch])
                for (_, waiting), answer in zip(batch, answers, strict=True):
                    if not waiting.done():
                        waiting.set_result(answer)
            except Exception as error:  # those in the queue too, or each batch would wait out a silent server in turn
                batch, self._queue = batch + self._queue, []
                for _, waiting in batch:
                    if not waiting.done():
                        waiting.set_exception(error)
