"""Work that no caller waits for."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

Result = TypeVar("Result")

_running: set[asyncio.Task[Any]] = set()  # the event loop keeps only weak references


def in_background(work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
    """Its failure reaches whoever awaits the task, and nobody else."""
    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(_forget)
    return task


def _forget(task: asyncio.Task[Any]) -> None:
    _running.discard(task)
    if not task.cancelled():
        task.exception()


async def finish_background(seconds: float) -> None:
    if _running:
        await asyncio.wait(_running, timeout=seconds)
