"""Writing a file only if it is still what the writer saw."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from callgate_backends.files.paths import show
from callgate_backends.files.tree import Entry, read
from callgate_backends.toolkit import ToolError

ABSENT = "absent"  # the version of a file that does not exist

# Not a tool's argument: with that, an agent could test its guesses at what a mask hides.
expected_version: ContextVar[str | None] = ContextVar("expected_version", default=None)


def version_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@contextmanager
def expecting(version: str) -> Iterator[None]:
    """Within this, a write fails with FILE_CHANGED unless the file has that version."""
    token = expected_version.set(version)
    try:
        yield
    finally:
        expected_version.reset(token)


def require_version(entry: Entry, version: str) -> None:
    if (version_of(read(entry)) if entry.status else ABSENT) != version:
        raise ToolError("FILE_CHANGED", f"`{show(entry.parts)}` has changed since it was read, so it was not written.")
