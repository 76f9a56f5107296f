"""`approvers`: who may decide on a call that a rule holds."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from callgate.policy.conditions import Conditions, evaluate
from callgate.policy.decision import Decision

Person = Mapping[str, Any]  # in the form of the input's `principal`


@dataclass(frozen=True, slots=True)
class Approvers:
    when: Conditions
    not_requester: bool


def holding_rules(decision: Decision) -> list[str]:
    """The rules that ask for a person. The deciding one is first."""
    rules = [one.rule for one in decision.findings if one.effect in ("approve", "propose") and not one.shadow]
    return sorted(dict.fromkeys(rules), key=lambda rule: rule != decision.rule)


def for_a_person(approvers: Mapping[str, Approvers], decision: Decision) -> Decision:
    """Their own act is the consent that a rule asks for, unless it says who must give it."""
    if decision.effect in ("approve", "propose") and approvers.keys().isdisjoint(holding_rules(decision)):
        return replace(decision, effect="allow")
    return decision


def why_not(
    approvers: Mapping[str, Approvers],
    rules: Iterable[str],
    approver: Person,
    requester: Person,
    issuers: Collection[str],
) -> str:
    """Empty if every one of these rules lets this person decide. `issuers` are those of the requester's keys."""
    for rule in filter(approvers.__contains__, rules):
        if approvers[rule].not_requester and not _names(approver).isdisjoint(_names(requester)):
            return f"The rule `{rule}` asks for someone other than the requester."
        if approvers[rule].not_requester and not _names(approver).isdisjoint(map(str.casefold, issuers)):
            return f"The rule `{rule}` asks for someone other than the person who issued the requester's key."
        if evaluate(approvers[rule].when, dict(approver)) is not True:
            return f"The rule `{rule}` names who may decide, and `{approver['account']}` is not among them."
    return ""


def _names(person: Person) -> set[str]:
    """One person may sign in by email, and have an agent whose token names them by subject."""
    claims = person["claims"]
    subject = f"{claims.get('iss')} {claims['sub']}" if "sub" in claims else None
    names = [person["account"].removeprefix("oauth:"), claims.get("email"), subject]
    return {name.casefold() for name in names if type(name) is str}
