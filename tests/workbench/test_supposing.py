from tests.support.policy import policy_of
from tests.support.suites import only_problem, run_tests

POLICY = policy_of(
    "{id: paid, when: {tool.paid: true, facts.quote: {gt: 4}}, effect: approve}",
    "{id: shut, tools: drop, effect: deny}",
    "{id: slow, tools: read, limit: {calls: 1, per: 1h}}",
    "{id: slower, tools: read, limit: {calls: 2, per: 1d}}",
    tools="{upstream: up, match: read, access: read}",
)


def outcomes(*tests):
    return run_tests(POLICY, f"tests: [{', '.join(f'{{name: a, upstream: up, {test}}}' for test in tests)}]")


def test_what_is_supposed_holds_for_one_test_and_lifts_no_denial():
    found = outcomes(
        "call: read, suppose: {allowed: true, cost: 5}, expect: approve, tool: {access: read}",
        "call: read, suppose: {allowed: true}, expect: allow",
        "call: read, expect: deny, rule: default",
        "call: drop, suppose: {allowed: true}, expect: deny, rule: shut",
    )
    assert [outcome.failure for outcome in found] == [""] * 4


def test_a_backend_needs_no_supposing():
    problem = only_problem("tests: [{name: a, call: read_file, suppose: {allowed: true}, expect: allow}]")
    assert "only for a `call` to an `upstream`" in problem.message


def test_a_test_can_state_the_declaration_and_every_limit():
    read, hourly = "call: read, suppose: {allowed: true}, expect: allow", "{calls: 1, per: 1h}"
    declared, one_limit, both_limits = outcomes(
        f"{read}, tool: {{declared: true}}",
        f"{read}, obligations: {{limit: [{hourly}]}}",
        f"{read}, obligations: {{limit: [{{calls: 2, per: 1d}}, {hourly}]}}",
    )
    assert declared.failure == "Expected `tool.declared` to be true, but it is false."
    assert "by `slower`" in one_limit.failure
    assert not both_limits.failure
