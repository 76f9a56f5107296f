"""`max_rows`: caps the rows in the arguments that are declared to hold them."""

from callgate.calls.call import Call
from callgate.calls.refusal import denied_by
from callgate.policy.obligations import Obligation


def cap_rows(call: Call, obligation: Obligation) -> None:
    if not call.declared("rows"):
        raise denied_by(obligation.rule, "It caps rows, but no argument of this tool is declared as `rows`.")
    if (rows := call.policy_input["facts"]["rows"]) > obligation.setting:
        raise denied_by(obligation.rule, f"A call may carry {obligation.setting} rows at most, and this has {rows}.")
