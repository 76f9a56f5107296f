import tracemalloc

from tests.support.policy import ALLOW_ALL, policy_of, ruling


def planned(policy):
    return [rule.id for rule in policy.plan("tools/call", "tool", "up", "").rules]


def test_a_plan_holds_no_rule_for_another_tool_or_target():
    others = [
        f"{{id: r{number}-{index}, {part}, effect: deny}}"
        for number in range(50)
        for index, part in enumerate(
            [f"tools: t{number}", f"tools: 't{number}*'", "prompts: tool", f"when: {{upstream: u{number}}}"]
        )
    ]
    assert planned(policy_of(ALLOW_ALL, *others)) == planned(policy_of(ALLOW_ALL))


def test_long_uris_are_not_remembered():
    policy = policy_of(ALLOW_ALL)
    tracemalloc.start()
    try:
        for number in range(50):
            assert ruling(policy, f"notes://{number}/{'a' * 100_000}", method="resources/read") == "allow by use"
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 1_000_000
