"""Inputs that have broken other compilers' code generators, at each width of vector.

Strided arguments, stale caches and forks concern the runtime, and are tested under `api/`.
"""

import numpy as np
import pytest
from reference.agreement import graph_of
from reference.machine import Compiled, cpus
from reference.transforms import with_gradients

import gradloom as gl

OPS = gl.loads("""
op scaled_softmax(x: T[N]) -> y:
    y = softmax(x * 0.3)

op exp_and_sigmoid(x: T[N]) -> e, s:
    e = exp(x)
    s = sigmoid(x)

op extremes(x: T[M, N]) -> row_max, row_min, column_max, column_min, position:
    row_max[m] = max(x[m, n] for n)
    row_min[m] = min(x[m, n] for n)
    column_max[n] = max(x[m, n] for m)
    column_min[n] = min(x[m, n] for m)
    position[m] = argmax(x[m, n] for n)

op far_corner(x: bool[N, N], at: i32[K]) -> last, column, looked_up:
    last = x[N - 1, N - 1]
    column[i in N] = x[i, N - 1]
    looked_up[k] = x[at[k], at[k]]

op divide(a: T[N], b: T[N]) -> quotient, remainder:
    quotient[n] = a[n] // b[n]
    remainder[n] = a[n] % b[n]

op to_integers(x: T[N]) -> narrow, wide:
    narrow = cast(x, i32)
    wide = cast(x, i64)

op identities(x: T[M, N]) -> total, product, top:
    total[m] = sum(x[m, n] for n)
    product[m] = prod(x[m, n] for n)
    top[m] = max(x[m, n] for n)

op safe_root(x: T[N]) -> y:
    y[i] = sqrt(x[i]) if x[i] > 0 else 0

op diagonal(x: T[N, N]) -> y:
    y[i] = x[i, i]

op lookup(table: T[V], ids: i32[N]) -> y:
    y[n] = table[ids[n]]
""")


@pytest.fixture(params=cpus(), ids=lambda target: f"{target.vector_bytes}-byte")
def cpu(request):
    return request.param


def run(target, function, *arguments):
    return Compiled(graph_of(function, arguments), target).run(arguments, threads=2)


def f32(values):
    return np.array(values, np.float32)


def assert_with_gradients(target, function, arguments, expected):
    """The value and then each gradient, flat, for a `dy` of ones."""
    (y,) = graph_of(function, arguments).outputs
    ones = np.ones(y.shape, np.float32)
    results = run(target, with_gradients(function, len(arguments)), *arguments, ones)
    for result, values in zip(results, expected, strict=True):
        np.testing.assert_allclose(result.ravel(), f32(values), rtol=1e-6, strict=True)


def along(axis, count):
    return [count if axis == k else 1 for k in range(2)]


def image(axis, values):
    return f32(values).reshape(1, *along(axis, -1), 1)


def taps(axis, values):
    return f32(values).reshape(*along(axis, -1), 1, 1)


@pytest.mark.parametrize("axis", [0, 1])
def test_dilation(cpu, axis):
    assert_with_gradients(
        cpu,
        lambda x, w: gl.ops.depthwise_conv2d(x, w, 1, "valid", dilations=along(axis, 2)),
        [image(axis, [1, 2, 3, 4, 5]), taps(axis, [1, 10])],
        [[31, 42, 53], [1, 1, 11, 10, 10], [6, 12]],
    )


@pytest.mark.parametrize("axis", [0, 1])
def test_uneven_padding(cpu, axis):
    assert_with_gradients(
        cpu,
        lambda x, w: gl.ops.depthwise_conv2d(x, w, along(axis, 2), "same"),
        [image(axis, [1, 2, 3, 4]), taps(axis, [1, 10, 100])],
        [[321, 43], [1, 10, 101, 10], [4, 6, 3]],
    )


@pytest.mark.parametrize("axis", [0, 1])
def test_pool_borders(cpu, axis):
    assert_with_gradients(
        cpu,
        lambda x: gl.ops.avg_pool(x, along(axis, 3), 1, "same"),
        [image(axis, [3, 6, 9])],
        [[4.5, 6, 7.5], [5 / 6, 4 / 3, 5 / 6]],
    )


def test_log_sum_exp_takes_no_infinity_from_another(cpu):
    (y,) = run(cpu, lambda x: gl.ops.log_sum_exp(x, axis=1), f32([[-np.inf, -np.inf], [0, 0]]))
    np.testing.assert_allclose(y, [-np.inf, 0.693147], rtol=1e-6)


def test_a_rule_where_its_formula_is_singular(cpu):
    expected = [[0, 0, 4], [0, 1, 4], [0, 0, 2.772589]]
    assert_with_gradients(cpu, gl.ops.pow, [f32([0, 0, 2]), f32([2, 1, 2])], expected)


def test_repeated_indices_add_up(cpu):
    arguments = f32([10, 20, 30]), np.int32([2, 0, 2, 2]), f32([1, 2, 4, 8])
    _, dx = run(cpu, with_gradients(gl.ops.gather, 2), *arguments)
    assert dx.tolist() == [2, 0, 13]


def test_repeated_subscripts(cpu):
    x = f32([[1, 2], [3, 4]])
    assert_with_gradients(cpu, OPS.diagonal, [x], [[1, 4], [1, 0, 0, 1]])


def test_a_value_rounds_alike_wherever_fusion_recomputes_it(cpu):
    assert run(cpu, OPS.scaled_softmax, f32([1e14, -1e14, 0]))[0].tolist() == [1, 0, 0]


def test_softmax_at_the_ends_of_the_range(cpu):
    (y,) = run(cpu, gl.ops.softmax, f32([[0, -1e9, -1e9], [-np.inf, 0, 0], [1000, 1000, 0]]))
    assert y.tolist() == [[1, 0, 0], [0, 0.5, 0.5], [0.5, 0.5, 0]]
    assert run(cpu, gl.ops.softmax, f32([1000, 1000]))[0].tolist() == [0.5, 0.5]


def test_tails_compute_what_whole_vectors_do(cpu):
    def of_each(*arrays):
        return tuple(result for x in arrays for result in OPS.exp_and_sigmoid(x))

    nans = [np.full(n, np.nan, np.float32) for n in range(1, 34)]
    compiled = Compiled(graph_of(of_each, nans), cpu)
    assert np.isnan(np.concatenate(compiled.run(nans, "start"))).all()  # whose poison is no NaN
    results = compiled.run([np.full_like(x, 0.7) for x in nans])
    assert len(set(np.concatenate(results[::2]))) == len(set(np.concatenate(results[1::2]))) == 1


@pytest.mark.parametrize("size", [19, 150])
def test_a_nan_at_any_place_is_the_extreme(cpu, size):
    x = np.random.default_rng(0).standard_normal((size, size), np.float32)
    np.fill_diagonal(x, np.nan)
    *extremes, position = Compiled(graph_of(OPS.extremes, [x]), cpu).run([x], "start")
    assert np.isnan(extremes).all()
    assert position.tolist() == list(range(size))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((1 << 20,), 0),
        ((3, 1 << 20), 1),
        ((1 << 20, 3), 0),
        ((1 << 20, 16), 0),
        ((2, 1 << 20, 5), 1),
        ((1 << 10, 3, 1 << 10), [0, 2]),
    ],
)
def test_a_long_sum_does_not_drift(cpu, shape, axis):
    (total,) = run(cpu, lambda x: gl.ops.sum(x, axis), np.full(shape, 0.1, np.float32))
    np.testing.assert_allclose(total, 104857.6, rtol=1e-6)


def test_offsets_beyond_32_bits(cpu):
    size = 46341
    x, at = np.zeros((size, size), bool), np.array([0, size - 1] * 10, np.int32)
    x[-1, -1] = True  # the other pages are never given memory
    last, column, looked_up = Compiled(graph_of(OPS.far_corner, [x, at]), cpu).run_in_place([x, at])
    assert last
    assert np.flatnonzero(column).tolist() == [size - 1]
    assert looked_up.tolist() == [False, True] * 10


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_division_never_traps(cpu, dtype):
    lowest = np.iinfo(dtype).min
    a, b = np.array([[7, lowest, -7, 7, lowest], [0, -1, 2, -2, lowest]], dtype)
    quotient, remainder = run(cpu, OPS.divide, a, b)
    assert quotient.tolist() == [0, lowest, -4, -4, 1]
    assert remainder.tolist() == [0, 0, 1, -1, 0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_division_rounds_as_numpy_does(cpu, dtype):
    values = np.array([0, -0.0, 0.1, 1, -1, 3, -7.5, 1e10, -1e-30, np.inf, -np.inf, np.nan], dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    with np.errstate(all="ignore"):
        results, expected = np.array(run(cpu, OPS.divide, a, b)), np.array(np.divmod(a, b))
    np.testing.assert_array_equal(results, expected)
    zeros = expected == 0
    np.testing.assert_array_equal(np.signbit(results[zeros]), np.signbit(expected[zeros]))


def test_a_cast_to_integer_saturates(cpu):
    narrow, wide = run(cpu, OPS.to_integers, f32([np.nan, np.inf, -np.inf, 2**31, -2.5]))
    assert narrow.tolist() == [0, 2**31 - 1, -(2**31), 2**31 - 1, -2]
    assert wide.tolist() == [0, 2**63 - 1, -(2**63), 2**31, -2]


def test_empty_axes(cpu):
    (y,) = run(cpu, gl.ops.matmul, np.zeros((2, 0), np.float32), np.zeros((0, 3), np.float32))
    assert y.tolist() == [[0, 0, 0]] * 2
    results = run(cpu, OPS.identities, np.zeros((1, 0), np.float32))
    assert [result.tolist() for result in results] == [[0], [1], [-np.inf]]


def test_a_branch_not_taken_adds_nothing_to_the_gradient(cpu):
    _, dx = run(cpu, with_gradients(OPS.safe_root, 1), f32([-1, 0, 4]), f32([1, 1, 1]))
    assert dx.tolist() == [0, 0, 0.25]


@pytest.mark.parametrize("index", [3, -1, 2**31 - 1, -(2**31)])
def test_a_bad_lookup_is_reported_and_never_read(cpu, index):
    with pytest.raises(gl.Error, match=f"index {index} is out of range .* size is 3"):
        run(cpu, OPS.lookup, f32([10, 20, 30]), np.array([0] * 20 + [index], np.int32))
