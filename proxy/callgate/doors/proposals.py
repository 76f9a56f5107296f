"""The door by which a person applies a proposal: its call goes through the pipeline, as from the agent who made it."""

from datetime import datetime

from msgspec.structs import replace

from callgate.calls.call import Application, Call, Caller, Client, Visit, discard
from callgate.calls.refusal import without_forged_receipt
from callgate.gates.held_content import Content
from callgate.gates.verdicts import Decider, Verdicts
from callgate.identity.change import RequestError
from callgate.identity.principal import Principal
from callgate.identity.standing import role_now
from callgate.pipeline import Pipeline
from callgate.policy.compiled import Policy
from callgate.policy.inputs import caller_input
from callgate.state.held import Held
from callgate.state.store import Store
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
    await store.run(verdicts.note_application, held.id, policy, decider, now)
    params = dict(content.params)
    if content.method in ("tools/call", "prompts/get"):
        params["arguments"] = content.arguments | content.gate_arguments
    call = Call(caller, Client(eras.MODERN, {}, OWN_INFO), 1, content.method, params, discard)
    call.application = Application(held.id, decider.document)
    result: Json = await pipeline.run(call)
    if result.pop("resultType", "complete") == "input_required":
        raise RequestError("The tool asks its client a question, so it cannot be applied here.")
    await store.run(verdicts.keep_result, held.id, replace(content, result=without_forged_receipt(result)))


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
