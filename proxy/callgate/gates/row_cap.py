"""`max_rows`: caps the rows in the arguments that are declared to hold them, and those that a built-in tool returns."""

from callgate.calls.call import Call
from callgate.calls.refusal import denied_by
from callgate.policy.obligations import Obligation
from callgate_backends import caps_rows


def cap_rows(call: Call, obligation: Obligation) -> None:
    backend = call.policy_input["backend"]
    if not call.declared("rows"):
        if backend and caps_rows(backend, call.policy_input["name"]):
            return
        raise denied_by(obligation.rule, "It caps rows, but no argument of this tool is declared as `rows`.")
    if (rows := call.policy_input["facts"]["rows"]) > obligation.setting:
        raise denied_by(obligation.rule, f"A call may carry {obligation.setting} rows at most, and this has {rows}.")


def smallest_cap(call: Call) -> int | None:
    obligations = call.decision.obligations if call.decision else ()
    return min((int(one.setting) for one in obligations if one.kind == "max_rows"), default=None)
