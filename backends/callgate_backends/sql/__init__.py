"""What SQL text would do, by PostgreSQL's own parser. The policy's facts and the postgres backend both come here."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TypeVar

from callgate_backends.sql.analysis import Analysis, SqlError, Table
from callgate_backends.sql.worker import Worker
from callgate_backends.threads import FairThreads

__all__ = ["Analysis", "SqlError", "Table", "analyse", "analyse_async", "without_stalling"]

MAX_CHARS = 2**20
MAX_TEXTS = 1000
# The parser overflows its stack on long chains, and takes quadratic time on some texts. Up to here, neither matters.
SHORT_CHARS = 4096
_CHARS_FOR_A_TEXT = 32  # what it costs to start on one

_T = TypeVar("_T")
_worker = Worker()
_waiting_room = FairThreads(1, "sql")  # long texts queue here, and hold no thread that others need


def analyse(*texts: str) -> Analysis:
    """What these texts do together. Raises SqlError. Long texts block: on the event loop, use `analyse_async`."""
    if len(texts) > MAX_TEXTS or sum(map(len, texts)) > MAX_CHARS:
        raise SqlError(f"is over the limit of {MAX_CHARS:,} characters in {MAX_TEXTS:,} texts. Send it in parts")
    for text in texts:
        if "\0" in text:
            raise SqlError("holds a NUL character, at which a server may stop reading")
        try:
            text.encode()
        except UnicodeEncodeError:
            raise SqlError("holds half of a surrogate pair, which is not text") from None
    if not _is_short(texts):
        return _worker.analyse(texts)
    from callgate_backends.sql.parser import read  # loads a large library

    return read(texts)


async def analyse_async(text: str) -> Analysis:
    return await without_stalling([text], lambda: analyse(text))


async def without_stalling(texts: Sequence[str], work: Callable[[], _T]) -> _T:
    """Runs work that analyses these texts: at once if they are short, else off the event loop."""
    return work() if _is_short(texts) else await asyncio.get_running_loop().run_in_executor(_waiting_room, work)


def _is_short(texts: Sequence[str]) -> bool:
    return sum(len(text) + _CHARS_FOR_A_TEXT for text in texts) <= SHORT_CHARS
