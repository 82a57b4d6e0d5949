"""The first seeds of every target. `__main__.py` runs any number of them."""

import pytest
from fuzz.driver import Fault, all_targets, attempt

TARGETS = all_targets()


@pytest.mark.parametrize("name", TARGETS)
def test_bad_input_is_only_ever_refused(name, tmp_path):
    target = TARGETS[name]
    outcomes = [attempt(target, seed, tmp_path) for seed in range(target.quick)]
    faults = [outcome for outcome in outcomes if isinstance(outcome, Fault)]
    assert not faults, "\n".join(map(str, faults[:3]))
