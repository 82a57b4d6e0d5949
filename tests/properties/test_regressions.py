"""One small program for each fault that has been found."""

import numpy as np
import pytest
from reference.agreement import check, graph_of
from reference.expressions import Input
from reference.extents import varying
from reference.machine import eager_rings
from reference.transforms import Vjp, with_gradients
from reference.varying import check_varying

import gradloom as gl
from gradloom._native.machine_code import host_target
from gradloom.compiler.frontend.cycles import Cycle


def op(*statements):
    return gl.loads("\n    ".join(["op f(x: T[...], w: U[...]) -> y:", *statements])).f


def numbers(*shape):
    return np.random.default_rng(0).integers(-3, 4, shape).astype(np.float64)


def test_a_large_offset_brings_a_large_subscript_into_range():
    stamps = np.array([10**15, 10**15 + 2, 1])
    y = op("y[i] = x[w[i] - 1000000000000000] ?? 9")(np.arange(3.0), stamps)
    assert y.tolist() == [0, 2, 9]


@pytest.mark.parametrize("read", ["y[i in 1] = x[w + i]", "y[i in 2] = x[w + i - i]"])
def test_a_checked_subscript_with_an_index_that_does_not_move_it(read):
    check(op(read), [np.arange(3.0), np.array(2)], host_target())
    with pytest.raises(gl.Error, match="index 3 is out of range"):
        op(read)(np.arange(3.0), np.array(3))


def test_a_subscript_wraps_like_any_integer():
    y = op("y[i] = x[w[i] + 2147483647 + 2] ?? 9")(np.arange(3.0), np.int32([2**31 - 1, 0]))
    assert y.tolist() == [0, 9]


@pytest.mark.parametrize("other", ["(2 * t - 1) % 5", "t", "4 - t"])
def test_the_adjoint_of_a_recurrence_whose_time_subscripts_another_axis(other):
    recurrence = op(f"y[i in 5, t in 5] = x[i, t] + w[i, t] * (y[{other}, t - 1] ?? 0)")
    check(recurrence, [numbers(5, 5), numbers(5, 5)], host_target())


@pytest.mark.parametrize("place", ["t, (k + 2) // 4, (k + 2) % 4", "t + 1, k // 4, k % 4"])
def test_the_adjoint_of_a_recurrence_that_reads_through_a_reshape(place):
    recurrence = op(
        "g[t in 7, a in 3, b in 4] = x[t, a + b] * (y[t - 2, a] ?? 1)",
        f"y[t in 5, k in 8] = w[t, k] + g[{place}]",
    )
    check(recurrence, [numbers(8, 8), numbers(8, 8)], host_target(), [Vjp(), Vjp()])


def test_a_scatter_into_one_slice_does_not_loop_over_the_others():
    lookup, arguments = op("y[n, d] = x[3, w[n], d]"), [numbers(50, 4, 6), np.arange(300) % 4]
    graph = graph_of(with_gradients(lookup, 2), [*arguments, numbers(300, 6)])
    assert max(stage.iterations for stage in graph.stages) == 300 * 6
    check(lookup, arguments, host_target())


def test_a_gather_that_would_search_a_long_loop_stays_a_scatter():
    wrapped, arguments = op("y[n] = x[(3 * n) % 1000] * w[n]"), [numbers(1000), numbers(1000)]
    graph = graph_of(with_gradients(wrapped, 2), [*arguments, numbers(1000)])
    assert max(stage.iterations for stage in graph.stages) == 1000
    check(wrapped, arguments, host_target())


@pytest.mark.parametrize(
    "statements",
    [
        ["y: T[300, 300]", "y[0, 1] += x[i, j] * w[i, j]"],
        ["y: T[300, 600]", "y[i, 2 * i] += x[i, j] * w[i, j]"],
        ["y[t, j] = x[t, j] + w[t, j] * (y[t - 1, 0] ?? 0) / 4"],
    ],
)
def test_a_sum_into_a_few_elements_is_not_repeated_for_all_the_others(statements):
    sparse, arguments = op(*statements), [numbers(300, 300), numbers(300, 300)]
    (y,) = graph_of(sparse, arguments).outputs
    graph = graph_of(with_gradients(sparse, 2), [*arguments, numbers(*y.shape)])
    assert max(stage.iterations for stage in graph.stages) <= 300 * 600
    check(sparse, arguments, host_target())


def test_the_types_of_a_long_cycle_settle_in_a_few_runs(monkeypatch):
    runs, run_once = [], Cycle._run_once
    monkeypatch.setattr(Cycle, "_run_once", lambda *given: runs.append(1) or run_once(*given))
    links = [f"a{k + 1}[i in 3] = a{k}[i] + 1" for k in range(40)]
    chain = op("a0[i] = x[i] + (y[i - 1] ?? 0)", *links, "y[i in 3] = a40[i]")
    assert chain(np.zeros(3), np.zeros(3)).tolist() == [40, 80, 120]
    assert len(runs) <= 3


@pytest.mark.parametrize("size", [2, 5])
def test_the_adjoint_of_a_recurrence_steps_along_its_time_axis(size):
    diagonal = op(f"y[i in {size}, j] = x[i, j] + w[i, j] * tanh(y[j, j - 1] ?? 0)")
    check(diagonal, [numbers(size, size), numbers(size, size)], host_target(), [Vjp(), Vjp()])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("length", [8, 16])
def test_a_masked_load_keeps_its_mask_beside_arithmetic_with_the_same_one(dtype, length):
    wrapped = gl.loads("""
op wrapped(scale: T[], x: T[M, N]) -> y: T[N]:
    w[i in M, j in N] = scale
    y[(i + j + 1) % N] += x[i, j] * w[i, j]
""").wrapped
    check(wrapped, [np.array(2, dtype), numbers(6, length).astype(dtype)], host_target())


def check_sizes(function, shapes, sizes, transforms=()):
    """With these values for the size `n`. Returns what was refused."""
    inputs = [Input("f64", shape, -3, 3, seed) for seed, shape in enumerate(shapes)]
    calls = [{"n": size} for size in sizes]
    return check_varying(function, inputs, host_target(), transforms, calls)[1]


def test_a_loop_that_does_not_run_fails_no_check():
    n, first = varying("n", max=5, min=0), op("y[i] = x[i] + w[0] + x[cast(w[0] * 0, i32)]")
    assert not check_sizes(first, [(n,), (n,)], [0, 1, 5])


@eager_rings()
def test_stretches_of_a_loop_that_only_saves():
    def gradient(xs):
        def step(_, x):
            return None, gl.ops.sum(x * x) ** 2

        return gl.grad(lambda xs: gl.ops.sum(gl.scan(step, None, xs)[1]))(xs)

    check(gradient, [numbers(9, 3)], host_target(), [])


def test_a_scatter_stays_one_if_a_gather_would_be_wasteful_at_large_sizes():
    first, n = op("y: T[x.shape[0]]", "y[0] += x[i] * w[i]"), gl.Dim("n", max=5000, typical=4)
    assert any(stage.is_scatter for stage in graph_of(first, [gl.Spec((n,))] * 2).stages)
    assert not check_sizes(first, [(varying("n", max=5000, typical=4),)] * 2, [1, 4, 5000])
