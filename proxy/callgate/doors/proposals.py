"""The door by which a person applies a proposal: its call goes through the pipeline, as from the agent who made it."""

import asyncio
from contextlib import suppress
from datetime import datetime

from msgspec.structs import replace

from callgate.calls.call import Application, Call, Caller, Client, Visit, discard
from callgate.calls.refusal import RefusalError, without_forged_receipt
from callgate.gates.held_content import Content
from callgate.gates.verdicts import Decider, Verdicts
from callgate.identity.change import LEASE_SECONDS, RequestError
from callgate.identity.principal import Principal
from callgate.identity.standing import role_now
from callgate.pipeline import Pipeline
from callgate.policy.compiled import Policy
from callgate.policy.inputs import caller_input
from callgate.state.held import Held
from callgate.state.store import StateError, Store
from callgate.upstreams.link import OWN_INFO
from callgate.wire import eras
from callgate.wire.jsonrpc import Json


async def apply_proposal(
    pipeline: Pipeline, store: Store, verdicts: Verdicts, held: Held, content: Content, policy: Policy, decider: Decider
) -> None:
    """Raises RequestError, RefusalError, RpcError or StateError. If the call did not run, the proposal still waits."""
    now = pipeline.gates.clock()
    caller = await store.run(_requester, store, held, content, policy, now)
    if origin := content.http.get("origin"):
        caller.policy_input["http"]["origin_allowed"] = pipeline.admission.allows_origin(origin)
    params = dict(content.params)
    if content.method in ("tools/call", "prompts/get"):
        params["arguments"] = content.arguments | content.gate_arguments
    call = Call(caller, Client(eras.MODERN, {}, OWN_INFO), 1, content.method, params, discard)
    call.application = Application(held.id, decider.document)
    started, outcome = await store.run(verdicts.begin_application, held.id, policy, decider, now), "failed"
    try:
        result = without_forged_receipt(await _run_unless_stopped(pipeline, call))
        if result.pop("resultType", "complete") == "input_required":
            raise RequestError("The tool asks its client a question, so it cannot be applied here.")
        outcome = "failed" if result.get("isError") else "ok"
    except RefusalError as refusal:
        outcome = "failed" if refusal.receipt["status"] == "failed" else "denied"
        raise
    finally:
        with suppress(StateError):  # the person must hear what became of the call
            await store.run(verdicts.end_application, started, outcome, pipeline.gates.clock())
    revision = await _revision_now(pipeline, call) if "revision" in content.preview else None
    await store.run(verdicts.keep_result, held.id, replace(content, result=result, revision_after=revision))


async def _run_unless_stopped(pipeline: Pipeline, call: Call) -> Json:
    """No request of the agent's is open, so the doors' watch does not see this call."""
    running, later = asyncio.create_task(pipeline.run(call)), replace(call.caller, policy_input={})
    try:
        while not (later.context and call.caller.context and later.context.stops > call.caller.context.stops):
            if (await asyncio.wait([running], timeout=LEASE_SECONDS))[0]:
                return running.result()
            with suppress(RefusalError):
                await pipeline.admission.contexts.give_to(later)
    finally:
        running.cancel()
        await asyncio.wait([running])
    if running.cancelled():
        raise RequestError("A person pressed Stop, which cancelled this call. It may have done part of its work.")
    return running.result()


async def _revision_now(pipeline: Pipeline, call: Call) -> str | None:
    try:
        route = await pipeline.routers[call.caller.visit.site].route(call)
        return (await route.preview(call)).get("revision")
    except RefusalError:
        return None


def _requester(store: Store, held: Held, content: Content, policy: Policy, now: float) -> Caller:
    """With the role of this moment. A key that has only run out since still speaks for what it proposed."""
    with store.read() as connection:
        role = role_now(connection, held.site, held.account, held.key_id)
    if role is None:
        raise RequestError("The key that proposed this was revoked.")
    then, kind = content.principal, content.principal["key"]["kind"]
    ends = datetime.fromisoformat(then["key"]["expires_at"]).timestamp()
    principal = Principal(
        held.site, held.account, role, tuple(then["scopes"]), held.key_id, kind, "active", ends, then["claims"]
    )
    visit = Visit(held.site, kind, "", content.http["client_ip"], content.http["headers"])
    policy_input = caller_input(held.site, principal.document, dict(content.http), now)
    return Caller(visit, principal, policy, policy_input, now, vouched_for=True)
