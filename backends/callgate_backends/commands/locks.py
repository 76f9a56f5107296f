"""One at a time, over all processes. The system drops a lock however its process ends."""

import asyncio
import fcntl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from callgate_backends.toolkit import ToolError

_TRIES, _PAUSE_SECONDS = 3, 0.01  # enough to outlast another process's `is_held`


@asynccontextmanager
async def holding(lock: Path, refusal: str) -> AsyncIterator[None]:
    with lock.open("ab") as file:
        for _ in range(_TRIES):
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            await asyncio.sleep(_PAUSE_SECONDS)
        else:
            raise ToolError("COMMAND_RUNNING", refusal)
        yield


def is_held(lock: Path) -> bool:
    with lock.open("ab") as file, suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return False
    return True
