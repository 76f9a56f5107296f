"""The merged lists of an address, with only what this caller may use."""

from callgate.calls.call import Call
from callgate.calls.judging import input_for, judge
from callgate.calls.shares import take_long_turn
from callgate.gates.arguments import with_gate_arguments
from callgate.policy.compiled import Policy
from callgate.policy.decide import is_listed
from callgate.policy.decision import PolicyInput
from callgate.upstreams.routing import Router, clash_text, gather_listings
from callgate.upstreams.target import warn_once
from callgate.wire.errors import INVALID_PARAMS, RpcError
from callgate.wire.jsonrpc import Json
from callgate.wire.methods import LISTS, RESOURCES, ItemKind

PAGE_SIZE = 1000
PROBLEMS_KEY = "callgate/problems"
_SHORT_LIST = 100
_PAGING_SECONDS = 300  # later pages come from the list that the first page did


async def list_items(call: Call, router: Router) -> Json:
    kind, start = LISTS[call.method], _offset(call.params.get("cursor"))
    listings, troubles = await gather_listings(call, router.targets, kind, _PAGING_SECONDS if start else 0)
    if sum(len(listing.items) for listing in listings.values()) > _SHORT_LIST:
        await take_long_turn()
    entries = [(target, name, item) for target, listing in listings.items() for name, item in listing.items.items()]
    shown: list[Json] = []
    result: Json = {kind.field: shown}
    problems = list(troubles.values())
    for position in range(start, len(entries)):
        if len(shown) == PAGE_SIZE:
            result["nextCursor"] = str(position)
            break
        target, name, item = entries[position]
        policy_input = input_for(call.caller, target.subject(kind.use_method, name), {})
        if not await _may_see(call.caller.policy, kind, policy_input):
            continue
        exposed = target.exposed_name(kind, name)
        if name in listings[target].withheld:
            problems.append(target.changed_text(name))
        elif len(router.targets) > 1 and len(owners := router.last_owners(kind, exposed)) > 1:
            problems.append(clash_text(kind, exposed, owners))
            warn_once(problems[-1])
        else:
            plan = call.caller.policy.plan_for(policy_input)
            shown.append({**with_gate_arguments(item, plan, policy_input, call.client), kind.name_field: exposed})
            # A masked value may no longer fit the schema, and a client would then throw the whole result away.
            if "outputSchema" in item and plan.may_redact:
                del shown[-1]["outputSchema"]
    if problems:
        result["_meta"] = {PROBLEMS_KEY: list(dict.fromkeys(problems))}
    return result


async def _may_see(policy: Policy, kind: ItemKind, policy_input: PolicyInput) -> bool:
    if kind is RESOURCES:  # reading one takes no arguments, so nothing is left open
        return (await judge(policy, policy_input)).effect != "deny"
    return is_listed(policy, policy_input)


def _offset(cursor: object) -> int:
    if cursor is None or cursor == "":
        return 0
    if type(cursor) is not str or not (cursor.isascii() and cursor.isdigit() and len(cursor) < 10):
        raise RpcError(INVALID_PARAMS, "This cursor did not come from this server. List again without one.")
    return int(cursor)
