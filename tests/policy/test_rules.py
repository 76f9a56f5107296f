from hypothesis import given
from hypothesis import strategies as st

from callgate.policy.conditions import look_up
from tests.support.policy import policy_of

POLICY = policy_of("{id: use, effect: allow}")
RULES = [*POLICY.rules, *POLICY.plan("tools/call", "tool", "up", "").rules]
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
def test_a_way_out_is_taken_only_where_the_rule_does_not_apply(policy_input):
    with_one = [rule for rule in RULES if rule.way_out]
    assert {"baseline.key", "baseline.stopped", "baseline.path"} < {rule.id for rule in with_one}
    for rule in with_one:
        steps, value = rule.way_out
        assert look_up(policy_input, steps) is not value or rule.applies(policy_input) is False
