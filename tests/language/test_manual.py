"""The examples of the reference manual compile, and do what it says."""

import re
from pathlib import Path

import numpy as np
import pytest
from language.support import assert_close, normal

import gradloom as gl
from gradloom.compiler.frontend.builtins import COMPILE_TIME, MATH

MANUAL = (Path(__file__).parents[2] / "docs" / "language.md").read_text(encoding="utf-8")
SOURCE = "\n".join(re.findall(r"```loom\n(.*?)```", MANUAL, re.DOTALL))

X, V, U = normal(3, 4), normal(4), normal(4, 4)


def rnn():
    states = [np.zeros(4)]
    for row in X:
        z = row + states[-1] @ U
        states.append(z / np.sqrt(1 + z**2))
    return states[1:]


EXAMPLES = {
    "rms_norm": ((X, V), X / np.sqrt((X**2).mean(1, keepdims=True) + 1e-6) * V),
    "difference": ((X, 0), np.diff(X, axis=0)),
    "blend": (([V, U[0]], [2, 3], U[1]), 2 * V + 3 * U[0] + U[1]),
    "crop": ((X, [1, 2], [2, 2]), X[1:, 2:]),
    "entropy": ((np.array([0.5, 0, 0.5]),), np.log(2)),
    "histogram": ((np.array([-1, 0.1, 0.2, 0.9, 1]), 0, 1, 2), np.int32([2, 1])),
    "rnn": ((X, U), rnn()),
    "log_one_plus": ((V**2,), np.log1p(V**2)),
}


@pytest.mark.parametrize("name", re.findall(r"^op (\w+)", SOURCE, re.MULTILINE))
def test_example(name):
    arguments, expected = EXAMPLES[name]
    assert_close(getattr(gl.loads(SOURCE), name)(*arguments), expected)


def test_example_rule():
    gl.check_grads(gl.loads(SOURCE).log_one_plus, (V**2,), order=2)


def test_every_builtin_is_listed():
    listed = set(re.findall(r"\w+", MANUAL.partition("## Built-ins")[2]))
    assert {*COMPILE_TIME, *MATH} - listed == set()
