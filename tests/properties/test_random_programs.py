"""Machine code against the interpreter, on random programs. `reference/fuzz.py` runs more."""

from collections import Counter

import pytest
from reference.fuzz import outcomes, report
from reference.machine import cpus
from reference.worker import Failure

SEEDS = range(250)


def test_machine_code_agrees_with_the_interpreter_on_every_path():
    reached = Counter()
    for seed, outcome in outcomes(SEEDS, jobs=1):
        if isinstance(outcome, Failure):
            pytest.fail(report(seed, outcome, most_trials=300), pytrace=False)
        reached.update(outcome)
    missed = [name for name, count in reached.items() if not count]
    # Without the widest vectors, the same seeds have other schedules.
    assert missed == [] or cpus()[0].vector_bytes < 64
