"""The state folder, and the master secret in it."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from callgate.state import StateError

SECRET_FILE = "master-secret"  # apart from the database, so that a copy of that yields no address
SECRET_BYTES = 32


@contextmanager
def locked_private_folder(folder: Path) -> Iterator[None]:
    """One process opens the state at a time: SQLite does not wait for another's switch to WAL."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        if not any(folder.iterdir()):  # a folder that others already use keeps its mode; our files are private
            with suppress(PermissionError):
                folder.chmod(0o700)
        yield
    finally:
        os.close(descriptor)


def master_secret(folder: Path) -> bytes:
    path = folder / SECRET_FILE
    if not path.exists():
        draft = path.with_suffix(".new")
        draft.touch(0o600)
        with draft.open("wb") as file:
            file.write(secrets.token_bytes(SECRET_BYTES))
            file.flush()
            os.fsync(file.fileno())
        draft.rename(path)
    secret = path.read_bytes()
    if len(secret) != SECRET_BYTES:
        raise StateError(f"{path} is damaged. Restore it, or delete it and issue every key and address again.")
    return secret
