import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(script, *arguments):
    command = [sys.executable, ROOT / "examples/frameworks" / script, *arguments]
    return subprocess.check_output(command, text=True, timeout=180)


@pytest.mark.slow
def test_swapping_an_op_keeps_the_losses(torch):
    output = run("swap_an_op.py", "--steps=5", "--batch=2", "--length=16", "--width=8")
    assert re.search(r"The losses match.* [\d.]+ times as fast", output)


@pytest.mark.slow
def test_two_processes_learn_what_one_does(torch):
    output = run("data_parallel.py")
    start, alone, together = map(float, re.findall(r"\d+\.\d+", output))
    assert max(alone, together) < start and "The weights match." in output
