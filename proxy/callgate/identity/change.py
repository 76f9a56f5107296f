"""An operator's change to accounts, keys or addresses: logged with it, and in force everywhere when it ends."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import Connection, update

from callgate.state.chain import Entry, append, line_of
from callgate.state.store import Store
from callgate.state.tables import accounts, rights

LEASE_SECONDS = 0.2  # how long a serving process may trust what it knows of anyone's rights


class RequestError(Exception):
    """The request names something that does not exist, or breaks a rule. The message says how to mend it."""


@dataclass(frozen=True)
class Change:
    store: Store
    connection: Connection
    now: float
    revision: int
    by: str = ""  # a person in the console; without one, it is a command

    @property
    def actor(self) -> str:
        return self.by or f"operator:{os.getuid()}"

    def update_account(self, account_id: int, **values: object) -> None:
        """Also makes every process forget what it knows of this account and its keys."""
        statement = update(accounts).where(accounts.c.id == account_id)
        self.connection.execute(statement.values(revision=self.revision, **values))

    def log(self, site: str, name: str, target: str) -> None:
        method = "console" if self.by else "command"
        entry = Entry(site, self.actor, method=method, name=name, target=target, outcome="ok")
        append(self.connection, [line_of(entry, self.now)])


@contextmanager
def changing(
    store: Store, now: float, execute: bool = True, *, by: str = "", sleep: Callable[[float], object] = time.sleep
) -> Iterator[Change]:
    """One transaction. A dry run does the same work and rolls it back, so what it shows is what would happen."""
    with store.write() as connection:
        count = update(rights).values(revision=rights.c.revision + 1).returning(rights.c.revision)
        yield Change(store, connection, now, connection.execute(count).scalar_one(), by)
        if not execute:
            connection.rollback()
            return
    sleep(LEASE_SECONDS)
