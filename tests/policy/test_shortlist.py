from hypothesis import given
from hypothesis import strategies as st

from callgate.policy.shortlist import Shortlist
from tests.support.policy import policy_of

POLICY = policy_of("{id: use, effect: allow}")
PLAN = POLICY.plan("tools/call", "tool", "up", "")
USUAL = {
    "http": {"host_allowed": True, "origin_allowed": True},
    "principal": {"key": {"status": "active", "kind": "connection"}},
    "tool": {"in_scope": True},
    "context": {"work": {"stopped": False}},
    "facts": {},
}
VALUES = st.sampled_from([True, False, None, 0, 1, "active", "revoked", "console", "", [], {}])


def some_of(**fields):
    return st.fixed_dictionaries({}, optional=fields)


@given(
    some_of(
        http=some_of(host_allowed=VALUES, origin_allowed=VALUES),
        principal=some_of(key=some_of(status=VALUES, kind=VALUES) | VALUES),
        tool=some_of(in_scope=VALUES),
        context=some_of(work=some_of(stopped=VALUES) | VALUES),
        facts=some_of(invalid=some_of(path=VALUES, url=VALUES, sql=VALUES, content=VALUES) | VALUES),
    )
)
def test_a_rule_is_left_out_only_where_it_does_not_apply(unusual):
    for topic in unusual:
        policy_input = USUAL | {topic: unusual[topic]}
        for rules in (POLICY.rules, PLAN.rules):
            kept = Shortlist(rules).rules_for(policy_input)
            assert all(rule in kept or rule.applies(policy_input) is False for rule in rules)


def test_a_usual_call_meets_none_of_the_baseline():
    assert [rule.id for rule in PLAN.shortlist.rules_for(USUAL)] == ["use"]
    assert POLICY.admission.rules_for(USUAL) == ()
