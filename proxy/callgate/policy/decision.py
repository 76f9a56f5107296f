"""What the policy says about a call."""

from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct

from callgate.policy.obligations import NO_OBLIGATIONS, Obligations

Effect = Literal["allow", "deny", "approve", "propose"]
EFFECTS: tuple[Effect, ...] = ("allow", "deny", "approve", "propose")
DEFAULT_RULE = "default"  # denies what no rule allows

# The document that YAML and Rego rules read. `input_schema.py` describes it.
PolicyInput = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Finding:
    """One rule that matched, in YAML or in Rego. A rule with only obligations has no effect."""

    rule: str
    effect: Effect | None
    message: str = ""
    obligations: Obligations = NO_OBLIGATIONS
    unknown: str = ""  # the input path that could not be judged, if that is why the rule matched
    shadow: bool = False
    package: str = ""  # of a finding in shadow, if it is from Rego


class Decision(Struct, frozen=True):
    effect: Effect
    rule: str
    message: str = ""
    obligations: Obligations = NO_OBLIGATIONS
    findings: tuple[Finding, ...] = ()  # all that matched, shadow rules included
