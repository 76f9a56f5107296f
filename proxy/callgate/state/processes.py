"""Which proxies are alive. With SQLite each holds a lock on a file, which the system drops however the process ends."""

import fcntl
import secrets
from pathlib import Path
from typing import Protocol

from callgate.state import StateError

_FOLDER = "processes"


class Process(Protocol):
    """This one."""

    id: str

    def close(self) -> None: ...

    def ended(self, among: set[str]) -> set[str]:
        """Ask this after reading whose rows there are: a process that starts in between is then seen to live."""


class FileProcess:
    def __init__(self, state_dir: Path) -> None:
        self.id, self._state_dir = secrets.token_hex(8), state_dir
        self._file = state_dir / _FOLDER / self.id
        self._file.parent.mkdir(0o700, exist_ok=True)
        draft = self._file.with_suffix(".new")  # so that nobody sees it before it is locked
        self._lock = draft.open("wb")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        draft.rename(self._file)

    def close(self) -> None:
        self._file.unlink(missing_ok=True)
        self._lock.close()

    def ended(self, among: set[str]) -> set[str]:
        others = among - {self.id}
        return others and others - with_locked_files(self._state_dir)


def with_locked_files(state_dir: Path) -> set[str]:
    folder = state_dir / _FOLDER
    try:
        files = folder.iterdir() if folder.exists() else ()
        return {path.name for path in files if not path.suffix and _is_locked(path)}
    except OSError as error:
        raise StateError(f"{folder} cannot be read: {error.strerror}.") from error


def _is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        return False
    path.unlink(missing_ok=True)
    return False
