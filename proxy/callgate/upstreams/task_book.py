"""Tasks that upstreams start. Only the account that made the call may use one, and only while it may use the tool."""

from callgate.calls.call import Call
from callgate.calls.redaction import Redaction
from callgate.calls.refusal import RefusalError, state_unavailable
from callgate.state.store import StateError, Store
from callgate.state.tasks import Task, find_task, remember_task
from callgate.wire.jsonrpc import Json, object_at


class TaskBook:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def note_result(self, call: Call, upstream: str, tool: str, result: Json) -> None:
        task_id = (result if result.get("resultType") == "task" else object_at(result, "task")).get("taskId")
        if type(task_id) is not str:
            return
        redactions = [[one.regex, one.field] for one in call.redactions]
        task = Task(*call.caller.account, task_id, upstream, tool, redactions)
        try:
            if await self._store.run(remember_task, self._store, task, call.caller.now):
                return
            cause = "another upstream uses its id"
        except StateError:
            cause = "it cannot be recorded"
        raise RefusalError(
            "TASK_LOST", f"The call has started a task, which cannot be followed: {cause}.", status="failed"
        )

    async def find(self, call: Call, task_id: object) -> Task | None:
        """The caller's own task. The call takes on what was to be masked in the one that started it."""
        if type(task_id) is not str:
            return None
        site, account = call.caller.account
        try:
            task = await self._store.run(find_task, self._store, site, account, task_id)
        except StateError:
            raise state_unavailable() from None
        if task:
            call.redactions |= {Redaction(*pair) for pair in task.redactions}
        return task
