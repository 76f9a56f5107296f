import operator
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.policy import verdict


@pytest.mark.parametrize(
    ("matcher", "value", "expected"),
    [
        ("a", "a", True),
        ("a", "A", False),
        ("{in: a, ignore_case: true}", "A", True),
        ("{in: [a, b]}", "b", True),
        ("{in: [a, b]}", "ab", False),
        ("{in: [a, 1]}", 1.0, True),
        ("true", True, True),
        ("true", False, False),
        ("true", 1, None),
        ("1", True, None),
        ("600", "600", None),
        ("'600'", 600, None),
        ("a", ["a"], None),
        ("{gt: 500}", "600", None),
        ("{gt: 0}", True, None),
        ("{gt: 500}", 500.01, True),
        ("{lte: 0.1}", 0.1, True),
        ("{gt: 1, lt: 3}", 2, True),
        ("{gt: 1, lt: 3}", 3, False),
    ],
)
def test_equality_and_order(matcher, value, expected):
    assert verdict(matcher, value) is expected


@pytest.mark.parametrize(
    ("matcher", "value", "expected"),
    [
        ("{gt: 500}", Decimal("500.00000000000000000001"), None),
        ("{gt: 500}", Decimal("501.00000000000000000001"), True),
        ("{gt: 500}", 10**400, True),
        (f"{{gt: {2**53}}}", 2**53 + 1, None),
        (f"{2**53}", 2**53 + 1, None),
        (f"{2**53 + 1}", 2**53 + 1, True),
    ],
)
def test_a_number_is_unknown_if_a_double_would_change_the_verdict(matcher, value, expected):
    assert verdict(matcher, value) is expected


@pytest.mark.parametrize(("value", "expected"), [("finance", True), ("sales", False), (1, None)])
def test_a_named_list(value, expected):
    assert verdict("{in: {list: team}}", value, more="lists: {team: [finance]}") is expected


def test_nothing_is_in_an_empty_list():
    assert verdict("{in: {list: team}}", "a", more="lists: {team: []}") is False


_halves = st.integers(-4, 4).map(lambda number: number / 2) | st.integers(-2, 2)


@given(st.sampled_from(["gt", "gte", "lt", "lte"]), _halves, _halves)
def test_comparisons_agree_with_python(name, bound, value):
    assert verdict({name: bound}, value) is getattr(operator, name.replace("te", "e"))(value, bound)
