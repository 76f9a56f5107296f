"""Where a running proxy listens. That may differ from its config, and an address that is shown must lead to it."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from callgate.config import Config

_FILE = "listening"


@contextmanager
def announced(config: Config) -> Iterator[None]:
    """The lock is what says that the proxy still runs. Of several on one state, the first speaks."""
    (config.state_dir / _FILE).touch(0o600)
    with (config.state_dir / _FILE).open("a") as file:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            file.truncate(0)
            file.write(config.listen)
            file.flush()
        yield


def as_served(config: Config) -> Config:
    return replace(config, listen=served_at(config) or config.listen)


def served_at(config: Config) -> str | None:
    """None if no proxy runs on this config's state."""
    with suppress(OSError), (config.state_dir / _FILE).open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return file.read() or config.listen
    return None
