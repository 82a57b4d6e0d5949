"""Conditions that become the bounds of loops: the results are those of the masks."""

import numpy as np
import pytest
from reference.agreement import check
from reference.machine import cpus

import gradloom as gl

OPS = gl.loads("""
op lower_times(a: T[N, K], b: T[K, M]) -> y:
    y[i, j] = sum(a[i, k] * b[k, j] for k if k <= i)

op lower_half(a: T[N, K], b: T[M, K]) -> y:
    y[i, j] = sum(a[i, k] * b[j, k] for k) if j <= i else 0

op band(a: T[N, K], x: T[K]) -> y:
    y[i] = sum(a[i, k] * x[k] for k if 2 * i - 9 < 3 * k <= 2 * i + 40)

op csr(start: i32[R], column: i32[E], value: T[E], x: T[C]) -> y:
    y[r in R - 1] = sum(value[e] * x[column[e]] for e if start[r] <= e < start[r + 1])
""")


def eighths(*shape):
    return np.random.default_rng(shape).integers(-8, 9, shape).astype(np.float32) / 8


def sparse(start, entries=300, columns=20):
    column = np.random.default_rng(0).integers(0, columns, entries, np.int32)
    return [np.array(start, np.int32), column, eighths(entries), eighths(columns)]


BAD_POINTERS = [5, 3, -7, 40, 2**31 - 1, 290, 301, -(2**31), 0, 0, 17, 300]
CASES = {
    "lower_times": [eighths(37, 150), eighths(150, 19)],
    "lower_half": [eighths(45, 9), eighths(41, 9)],
    "band": [eighths(50, 43), eighths(43)],
    "csr": sparse(BAD_POINTERS),
}


@pytest.mark.parametrize("name", CASES)
def test_bounded_loops_give_what_the_masks_give(name):
    compilation = check(getattr(OPS, name), CASES[name], cpus()[0])
    assert any(stage.ranges for stage in compilation.graph.stages)
