"""Opens the state folder: the database and the master secret. All that is particular to SQLite is in this file."""

import asyncio
import fcntl
import hmac
import os
import secrets
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from sqlalchemy import URL, Connection, create_engine, event, inspect
from sqlalchemy.exc import SQLAlchemyError

from callgate.state import StateError
from callgate.state.tables import SCHEMA_VERSION

__all__ = ["DATABASE_FILE", "StateError", "Store"]

DATABASE_FILE = "callgate.db"
SECRET_FILE = "master-secret"  # apart from the database, so that a copy of that yields no address
SECRET_BYTES = 32
LOCK_WAIT_SECONDS = 10

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


class Store:
    """Creates or migrates the state as needed. Any number of threads and processes may share it."""

    def __init__(self, state_dir: Path, *, durable: bool = True) -> None:
        """A state that will be thrown away need not be `durable`, and then never waits for the disk."""
        self._folder = state_dir
        self._threads = ThreadPoolExecutor(4, "callgate-state")
        self._engine = create_engine(
            URL.create("sqlite", database=str(state_dir.absolute() / DATABASE_FILE)),
            connect_args={"timeout": LOCK_WAIT_SECONDS, "isolation_level": None},
            hide_parameters=True,
        )
        event.listen(self._engine, "connect", partial(_configure, "FULL" if durable else "OFF"))
        try:
            with _locked_private_folder(state_dir):
                self._master_secret = _master_secret(state_dir / SECRET_FILE)
                with suppress(FileExistsError):  # SQLite gives its other files the mode of this one
                    (state_dir / DATABASE_FILE).touch(0o600, exist_ok=False)
                self._migrate()
        except OSError as error:
            raise StateError(f"The state in {state_dir} cannot be opened: {error}.") from error

    def close(self) -> None:
        self._threads.shutdown()
        self._engine.dispose()

    def secret(self, purpose: str) -> bytes:
        """32 bytes that only this deployment knows, and that say nothing of those for another purpose."""
        return hmac.digest(self._master_secret, purpose.encode(), "sha256")

    def read(self) -> AbstractContextManager[Connection]:
        """A transaction that sees one moment, and waits for no writer."""
        return self._transaction("BEGIN", "read")

    def write(self) -> AbstractContextManager[Connection]:
        """A transaction that is on disk when the block ends."""
        return self._transaction("BEGIN IMMEDIATE", "written")

    def run(self, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> asyncio.Future[Result]:
        """Run off the event loop, on threads that no backend can keep busy."""
        try:
            return asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)
        except RuntimeError as error:
            raise StateError(f"The state in {self._folder} cannot be used: {error}.") from error

    @contextmanager
    def _transaction(self, begin: str, verb: str) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql(begin)
                yield connection
        except SQLAlchemyError as error:
            cause = getattr(error, "orig", error)
            raise StateError(f"The state in {self._folder} cannot be {verb}: {cause}.") from error

    def _migrate(self) -> None:
        with self.read() as connection:
            exists = inspect(connection).has_table("alembic_version")
            version = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() if exists else ""
        if version == SCHEMA_VERSION:
            return
        if version and version > SCHEMA_VERSION:
            raise StateError(
                f"The state in {self._folder} is from a newer Callgate: its schema is {version}, "
                f"and this version knows up to {SCHEMA_VERSION}. Upgrade Callgate."
            )

        from alembic import command, config  # slow to import, and seldom needed

        with self.write() as connection:
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", "callgate.state:migrations")
            command.upgrade(settings, "head")


def _configure(synchronous: str, connection: sqlite3.Connection, _record: object) -> None:
    for setting in ["journal_mode = WAL", f"synchronous = {synchronous}", "foreign_keys = ON"]:
        connection.execute(f"PRAGMA {setting}")


@contextmanager
def _locked_private_folder(folder: Path) -> Iterator[None]:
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


def _master_secret(path: Path) -> bytes:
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
