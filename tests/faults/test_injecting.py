import pytest

from tests.faults.injecting import FAULTS, KILL, schedule
from tests.faults.stage import SHAPES


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", range(5))
def test_a_full_run_has_exactly_its_kills_and_every_fault_of_its_shape(shape, seed):
    faults = [fault for fault, _ in schedule(shape, 50, seed)]
    assert sum(fault.kills for fault in faults) == 50
    assert set(faults) == {fault for fault in FAULTS if shape in fault.shapes}


def test_the_quick_run_has_each_fault_once_and_a_kill_in_each_shape():
    faults = [fault.name for shape in SHAPES for fault, _ in schedule(shape, 0, 1)]
    assert sorted(faults) == sorted(fault.name for fault in [*FAULTS, KILL])


def test_the_seed_sets_the_order():
    assert schedule("single", 50, 1) == schedule("single", 50, 1) != schedule("single", 50, 2)
