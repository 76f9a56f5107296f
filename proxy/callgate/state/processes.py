"""Which proxies are alive. Each holds a lock on a file, and the system drops that however the process ends."""

import fcntl
import secrets
from pathlib import Path

from callgate.state import StateError


class Process:
    """This one."""

    def __init__(self, state_dir: Path) -> None:
        self.id, self._folder = secrets.token_hex(8), state_dir / "processes"
        self._folder.mkdir(0o700, exist_ok=True)
        draft = self._folder / f"{self.id}.new"  # so that nobody sees it before it is locked
        self._lock = draft.open("wb")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        draft.rename(self._folder / self.id)

    def close(self) -> None:
        (self._folder / self.id).unlink(missing_ok=True)
        self._lock.close()

    def living(self) -> set[str]:
        """Ask this after reading whose rows there are: a process that starts in between is then among them."""
        try:
            return {self.id, *(path.name for path in self._folder.iterdir() if not path.suffix and _is_locked(path))}
        except OSError as error:
            raise StateError(f"{self._folder} cannot be read: {error.strerror}.") from error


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
