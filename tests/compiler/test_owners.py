"""A scatter with narrow rows and a large result has several tasks, and the bits of a single one."""

import numpy as np
import pytest
from reference.agreement import check, graph_of
from reference.machine import Compiled, eager_rings, target_with

import gradloom as gl

ROWS, RANDOM = 30_011, np.random.default_rng(0)
SCATTERS = {
    "sum": lambda y, ids, x: gl.ops.unsorted_segment_sum(x, ids, ROWS),
    "gradient": lambda y, ids, x: gl.vjp(lambda y: y[ids], y)[1](x)[0],
    "set": lambda y, ids, x: y.at[ids].set(x),
    "max": lambda y, ids, x: y.at[ids].max(x),
}


def in_numpy(name, y, ids, x):
    if name == "set":
        y = y.copy()
        y[ids] = x
    elif name == "max":
        np.maximum.at(y := y.copy(), ids, x)
    else:
        np.add.at(y := np.zeros_like(y), ids, x)
    return y


@pytest.mark.parametrize(
    ("name", "values", "row"),
    [
        ("sum", (40_001,), ()),
        ("gradient", (130, 211), (3,)),
        ("set", (20_000,), (2,)),
        ("max", (20_000,), ()),
    ],
)
def test_owners_of_rows(name, values, row):
    ids = RANDOM.integers(0, ROWS, values, np.int32)
    ids.flat[-3000:] = ROWS - 1  # whole blocks for one owner
    y, x = (RANDOM.standard_normal(n + row, np.float32) for n in ((ROWS,), values))
    target = target_with(vector_bytes=16, l1_bytes=4 << 10, l2_bytes=16 << 10, cores=3)
    compiled = Compiled(graph_of(SCATTERS[name], [y, ids, x]), target)
    (kernel,) = (k for k in compiled.compilation.program.kernels if k.scratch)
    assert kernel.task.extent == 3
    expected = in_numpy(name, y, ids, x)
    for (result,) in compiled.run([y, ids, x], threads=2), compiled.run_apart([y, ids, x], "start"):
        np.testing.assert_array_equal(result, expected)


@eager_rings()
def test_the_list_leaves_the_scratch_of_other_stages_alone():
    op = gl.loads("""
op f(a: T[N, N], x: i32[M], ids: i32[M]) -> first, y: i64[M], last:
    w[i, j] = sqrt(a[i, j] * a[i, j]) + exp(0 * a[i, j])
    first[i] = sum(w[i, j] for j)
    y[ids[m]] += x[m]
    last[j] = sum(w[i, j] * first[i] for i)
""").f
    arguments = [RANDOM.integers(1, 4, (9, 9)).astype("f"), np.int32([2, 3]), np.int32([1, 0])]
    target = target_with(vector_bytes=32, l1_bytes=2 << 10, l2_bytes=16 << 10, cores=64)
    (kernel,) = check(op, arguments, target, transforms=()).program.kernels
    assert {"own", "f.w"} <= {buffer.name for buffer in kernel.scratch}
