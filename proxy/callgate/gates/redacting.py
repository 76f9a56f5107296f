"""`redact`: notes what to mask in everything that comes back for this call."""

from callgate.calls.call import Call
from callgate.calls.redaction import Redaction
from callgate.policy.obligations import Obligation
from callgate.policy.presets import PRESETS


def note_redactions(call: Call, obligation: Obligation) -> None:
    for entry in obligation.setting if isinstance(obligation.setting, list) else [obligation.setting]:
        if "preset" in entry:
            call.redactions |= {Redaction(regex=PRESETS[entry["preset"]])}
        else:
            call.redactions |= {Redaction(**entry)}
