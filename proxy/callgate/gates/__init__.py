"""Gates carry out what a decision asks for. What no gate can carry out refuses the call."""

from collections.abc import Callable

from callgate.calls.call import Call
from callgate.calls.refusal import RefusalError, denied_by
from callgate.gates.header_stripping import strip_headers
from callgate.gates.redacting import note_redactions
from callgate.gates.row_cap import cap_rows
from callgate.policy.decision import Decision
from callgate.policy.obligations import Obligation

_GATES: dict[str, Callable[[Call, Obligation], None]] = {
    "strip_headers": strip_headers,
    "max_rows": cap_rows,
    "redact": note_redactions,
}
_WAITING_EFFECTS = {"approve": "a person's approval", "propose": "a person to apply it"}


def pass_gates(call: Call, decision: Decision) -> None:
    """Raises RefusalError, or leaves the call ready to run."""
    if decision.effect == "deny":
        raise denied_by(decision.rule, decision.message)
    if decision.effect != "allow":
        raise _no_gate(decision.rule, _WAITING_EFFECTS[decision.effect], decision.message)
    for obligation in decision.obligations:
        if obligation.kind not in _GATES:
            raise _no_gate(obligation.rule, f"the obligation `{obligation.kind}`")
        _GATES[obligation.kind](call, obligation)


def _no_gate(rule: str, need: str, message: str = "") -> RefusalError:
    text = f"By the rule `{rule}`, this call needs {need}, which this version of Callgate cannot arrange. {message}"
    return RefusalError("GATE_UNAVAILABLE", f"{text.rstrip()} Nothing was run. Tell the user.", rule=rule)
