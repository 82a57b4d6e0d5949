"""Machine code against the interpreter, on random programs. `reference/fuzz.py` runs more."""

from collections import Counter

import pytest
from reference.fuzz import outcomes, report
from reference.machine import cpus
from reference.worker import Failure

# Seeds of `--mixed`, which prints some for each feature. Those that draw vectors of up to 32 bytes
# reach all of their family, most of it several times, so a host needs no more than AVX2.
SEEDS = {
    "syntax": "9 35 41 47 52 70 81 117 118 127 141 153",
    "transform": "34 46 56 90 92 98 116 149 156 175 186",
    "schedule": """1 3 5 13 14 19 20 22 26 30 33 42 74 123 124 147 151 152 153 170 178 182 190
                   329 337 344 651 789 1629""",
    "loops": "1 7 38 51 54 67 72 73 87 95 128 130 142 150 192 193 1748 2056",
    "varying": "4 16 32 71 82 90 124 132 153 168 185 311 557 690 1072 1088 1215 2268",
    "control": "40 78 122 125 133 134 137 163",
    "narrow": "31 36 48 53 84 103 131 140 154 159 173 188 199 287 473 777",
}
TOO_RARE = {"varying: phases"}


@pytest.mark.parametrize("family", SEEDS)
def test_machine_code_agrees_with_the_interpreter_on_every_path(family):
    if family == "narrow":
        pytest.importorskip("ml_dtypes")
    reached = Counter()
    for seed, outcome in outcomes([*map(int, SEEDS[family].split())], jobs=1):
        if isinstance(outcome, Failure):
            pytest.fail(report(seed, outcome, most_trials=300), pytrace=False)
        reached.update({name: int(has) for name, has in outcome.items() if name.startswith(family)})
    missed, width = {name for name, count in reached.items() if not count}, cpus()[0].vector_bytes
    missed -= {"schedule: vectors of 64 bytes"} if width < 64 else set()
    # With narrower vectors still, the same seeds have other schedules.
    assert reached and (missed <= TOO_RARE or width < 32), sorted(missed)
