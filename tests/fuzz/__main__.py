"""The long mode of the fuzzers: `PYTHONPATH=tests python -m fuzz FIRST LAST [TARGET ...]`."""

import argparse
import os
import resource
import sys
import tempfile
from collections import Counter
from pathlib import Path

from fuzz.driver import Fault, all_targets, attempt

MEMORY_CAP = 4 << 30  # so that a blow-up is a MemoryError, not a dead machine


def run(target, seeds):
    """Prints the first fault of each kind, and returns how often each outcome came up."""
    outcomes, kinds = Counter(), set()
    with tempfile.TemporaryDirectory() as folder:
        for seed in seeds:
            outcome = attempt(target, seed, Path(folder))
            if isinstance(outcome, Fault):
                if outcome.kind not in kinds:
                    print(outcome, flush=True)
                kinds.add(outcome.kind)
                outcome = "faults"
            outcomes[outcome] += 1
    return outcomes


def report(name, outcomes):
    counts = ", ".join(f"{outcomes[key]} {key}" for key in ("accepted", "refused", "faults"))
    print(f"{name}: {outcomes.total()} inputs, {counts}", flush=True)


def main():
    os.environ["GRADLOOM_CACHE_DIR"] = ""
    targets = all_targets()
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("last", type=int, help="the seed to stop before")
    parser.add_argument("targets", nargs="*", help=f"some of: {', '.join(targets)}")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(targets):
        parser.error(f"there is no target {min(unknown)}")
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))

    total = Counter()
    for name in options.targets or targets:
        outcomes = run(targets[name], range(options.first, options.last))
        report(name, outcomes)
        total += outcomes
    report("total", total)
    return bool(total["faults"])


if __name__ == "__main__":
    sys.exit(main())
