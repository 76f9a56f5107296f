"""The start of the fuzz run, as seeded property tests."""

from itertools import islice

import pytest

from tests.support.fuzzing import TARGETS, inputs


@pytest.mark.parametrize("name", TARGETS)
def test_mutated_input_is_read_consistently_or_refused(name):
    check, _ = TARGETS[name]
    for content in islice(inputs(name, seed=1), 150):
        check(content)
