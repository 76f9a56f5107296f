"""An agent reads stored text with parts of it masked. Written back, that text would destroy them."""

import asyncio
from collections.abc import Iterable

from callgate.calls.call import Call
from callgate.calls.redaction import MASK
from callgate.calls.refusal import RefusalError
from callgate.calls.shaping import Shaper
from callgate.wire.jsontext import dump
from callgate_backends import Backend, Caller

_MASKS = (MASK, "_***")


async def refuse_to_store_masks(call: Call, name: str, backend: Backend, caller: Caller, shaper: Shaper) -> None:
    """Raises RefusalError or ToolError."""
    tool = call.policy_input["name"]
    if backend.tools[tool].replaces is None or not _count(dump(call.arguments).decode()):
        return
    replaced = await backend.replaced(tool, call.arguments, caller)
    before, after = replaced.get("before", ""), replaced.get("after", "")
    if before in after or _count(after) <= _count(before):
        return
    if _may_be_redacted(call, name, backend.tools) or (
        _count(await asyncio.to_thread(shaper.mask_secrets, before)) > _count(before)
    ):
        text = "What is stored may hold a secret that was masked for you, and this would put the mask in its place."
        advice = "Leave the masked passage as it is, or ask a person to edit it."
        raise RefusalError("WOULD_STORE_MASK", f"{text} Nothing was written. {advice}")


def _may_be_redacted(call: Call, backend: str, tools: Iterable[str]) -> bool:
    """What a rule hid depends on the call that read it, which is not known here."""
    return any(call.caller.policy.plan("tools/call", tool, "", backend).may_redact for tool in tools)


def _count(text: str) -> int:
    return sum(map(text.count, _MASKS))
