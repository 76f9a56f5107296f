"""Runs one policy test through the same `build_input` and `decide` that serve calls."""

import json
from collections.abc import Collection, Iterator

from callgate.editable.problems import suggest
from callgate.policy.builtin_tools import builtin_schemas
from callgate.policy.compiled import Policy
from callgate.policy.decide import decide
from callgate.policy.decision import DEFAULT_RULE, Decision, PolicyInput
from callgate.policy.header_arguments import canonical_header, stripped_by
from callgate.policy.inputs import build_input, caller_input, context_input, is_origin_allowed
from callgate.policy.rego.findings import ERROR_RULE
from callgate.workbench.cases import Case, filled
from callgate.workbench.outcomes import Judgement, Outcome, by_rule

_ACCIDENTS = (DEFAULT_RULE, ERROR_RULE)  # a typo earns these denials too


def run_case(policy: Policy, case: Case, own_origins: Collection[str]) -> Outcome:
    policy_input = input_of(policy, case, own_origins)
    decision = decide(policy, policy_input)
    rules = frozenset([decision.rule, case.rule or decision.rule, *(one.rule for one in decision.findings)])
    failure, judged = _failure(policy, case, decision), (Judgement(policy_input, decision),)
    return Outcome(
        case.name, case.location, failure, "case", case.expect, decision.effect, decision.rule, rules, judged
    )


def input_of(policy: Policy, case: Case, own_origins: Collection[str]) -> PolicyInput:
    http = {
        "host_allowed": True,
        "client_ip": "127.0.0.1",
        **case.http,
        "headers": {name.lower(): value for name, value in case.http.get("headers", {}).items()},
        "origin_allowed": is_origin_allowed(policy, own_origins, case.http.get("origin")),
    }
    properties = builtin_schemas(case.subject.backend).get(case.subject.name, {}).get("properties", {})
    defaults = {name: one["default"] for name, one in properties.items() if one.get("default") is not None}
    caller = caller_input(case.site, case.principal, http, case.now)
    context = caller["context"] = context_input(case.context.get("labels", ()), None, stopped=False)
    context["work"] |= case.context.get("work", {})
    policy_input = build_input(policy, caller, case.subject, {**defaults, **filled(case.arguments)})
    facts = policy_input["facts"]
    if case.subject.backend:
        written = facts.get("bytes", 0)
        facts |= {"file_bytes": 0, "overwritten_chars": 0, "added_bytes": written, "storage_bytes": written}
        facts |= {"changes": {"tables": [], "keys": []}, "deletes": []}
    facts |= case.live_facts
    return policy_input


def _failure(policy: Policy, case: Case, decision: Decision) -> str:
    if _meets(decision, case):
        return "\n".join(_unmet_obligations(decision, case))
    expected = f"{case.expect} by `{case.rule}`" if case.rule else case.expect
    lines = [f"Expected {expected}, but got {decision.effect} {by_rule(policy, decision.rule)}."]
    if case.rule and case.rule not in (known := policy.rule_ids()):
        lines.append(f"There is no rule `{case.rule}`. {suggest(case.rule, known)}")
    elif not case.rule and decision.effect == case.expect:
        lines.append(f"A typo would be denied so too. If this is what you mean, add `rule: {decision.rule}`.")
    return "\n".join([*lines, decision.message]).strip()


def _meets(decision: Decision, case: Case) -> bool:
    if decision.effect != case.expect:
        return False
    agreeing = {one.rule for one in decision.findings if one.effect == case.expect and not one.shadow} | {decision.rule}
    return case.rule in agreeing if case.rule else not agreeing.issubset(_ACCIDENTS)


def _unmet_obligations(decision: Decision, case: Case) -> Iterator[str]:
    for kind, expected in case.obligations.items():
        settings = [one.setting for one in decision.obligations if one.kind == kind]
        if kind == "max_rows":
            settings = sorted(settings)[:1]
        if bool(settings) if expected is False else expected not in settings:
            got = " and ".join(json.dumps(setting, default=str) for setting in settings) or "none"
            yield f"Expected `{kind}`: {json.dumps(expected)}, but got {got}."
    for name, expected in case.stripped.items():
        tests = (stripped_by(one.setting) for one in decision.obligations if one.kind == "strip_headers")
        if any(test(canonical_header(name)) for test in tests) != expected:
            wanted, got = ("stripped", "kept") if expected else ("kept", "stripped")
            yield f"Expected the header `{name}` to be {wanted}, but it is {got}."
