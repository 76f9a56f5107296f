"""Holds a tool that reaches a site's files in another way, such as Git, to what the policy says of the file tools.

No list of closed files is read. Each path is judged as the call of a file tool, so any rule that a person wrote counts.
"""

import asyncio
from collections.abc import Iterable

from callgate.calls.call import Call
from callgate.calls.judging import input_for, judge
from callgate.policy.decision import Decision
from callgate.policy.inputs import Subject

_PATHS_AT_A_TIME = 50  # then other calls have a turn
_QUOTA_FACTS = ("added_bytes", "storage_bytes")
_GUARDS_OF_CONTENT = ("redact", "label")


async def closed_files(call: Call, tool: str, paths: Iterable[str]) -> dict[str, str]:
    """The paths that the call must leave alone, as `tool` could not have them, each with the reason."""
    subject, closed = Subject("tools/call", tool, backend="files"), {}
    facts = {"file_bytes": 0, **{name: call.policy_input["facts"].get(name, 0) for name in _QUOTA_FACTS}}
    for count, path in enumerate(paths, 1):
        policy_input = input_for(call.caller, subject, {"path": path})
        policy_input["tool"]["in_scope"] = True  # the scope that counts is the call's own
        policy_input["facts"] |= facts
        decision = await judge(call.caller.policy, policy_input)
        if decision.effect == "deny":
            closed[path] = f"The rule `{decision.rule}` denies {tool} for it."
        elif policy_input["tool"]["paid"]:
            closed[path] = f"It costs credits through {tool}."
        elif call.decision and (evaded := _restricting(decision) - _restricting(call.decision)):
            closed[path] = f"The rule `{min(evaded)}` restricts {tool} for it, and does not cover this call."
        if count % _PATHS_AT_A_TIME == 0:
            await asyncio.sleep(0)
    return closed


def _restricting(decision: Decision) -> set[str]:
    holding = {one.rule for one in decision.findings if one.effect in ("approve", "propose") and not one.shadow}
    return holding | {one.rule for one in decision.obligations if one.kind in _GUARDS_OF_CONTENT}
