"""Which account started each upstream task, and by which call. Every later use of the task follows that call."""

from typing import NamedTuple

from sqlalchemy import delete, insert, select

from callgate.state.store import Store
from callgate.state.tables import tasks

KEPT_SECONDS = 30 * 86_400


class Task(NamedTuple):
    site: str
    account: str
    id: str
    upstream: str
    tool: str
    redactions: list[list[str]]


def remember_task(store: Store, task: Task, now: float) -> bool:
    """False if the account has a task of another upstream under this id."""
    same_id = (tasks.c.site == task.site, tasks.c.account == task.account, tasks.c.id == task.id)
    with store.write() as connection:
        connection.execute(delete(tasks).where(tasks.c.started_at < now - KEPT_SECONDS))
        if connection.scalar(select(tasks.c.upstream).where(*same_id)) not in (None, task.upstream):
            return False
        connection.execute(delete(tasks).where(*same_id))
        connection.execute(insert(tasks), {**task._asdict(), "started_at": now})
    return True


def find_task(store: Store, site: str, account: str, task_id: str) -> Task | None:
    query = select(*tasks.c[Task._fields]).where(
        tasks.c.site == site, tasks.c.account == account, tasks.c.id == task_id
    )
    with store.read() as connection:
        row = connection.execute(query).first()
    return Task(*row) if row else None
