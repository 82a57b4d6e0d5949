"""Kinks, extreme floats, sizes that vary, and what cannot be traced."""

import math

import numpy as np
import pytest
from numpy_code.tracing import interpreted
from scipy import special

import gradloom as gl

X = np.arange(12.0).reshape(3, 4)


@pytest.mark.parametrize(
    ("function", "x", "gradient"),
    [
        (np.max, [1, 3, 3, 0], [0, 0.5, 0.5, 0]),
        (np.min, [0, 0, 0, 0], [0.25] * 4),
        (lambda x: np.maximum(x, 0).sum(), [-1, 0, 1], [0, 0.5, 1]),
        (lambda x: np.clip(x, -1, 1).sum(), [-1, 0, 1, 2], [0.5, 1, 0.5, 0]),
        (lambda x: np.abs(x).sum(), [-1, 0, 1], [-1, 1, 1]),
        (lambda x: np.logaddexp(*x), [2, 2], [0.5, 0.5]),
        (lambda x: np.sinc(x).sum(), [0], [0]),
        (lambda x: np.sort(x) @ [1, 2, 3], [5, 1, 5], [2, 1, 3]),
        (lambda x: np.hypot(*x), [0, 0], [0, 0]),
        (np.linalg.norm, [0, 0], [0, 0]),
        (lambda x: np.linalg.norm(x, 3) + np.linalg.norm(x, 1), [0, 0], [0, 0]),
        (np.std, [2, 2, 2], [0, 0, 0]),
        (np.prod, [2, 0, 3], [0, 6, 0]),
        (lambda x: np.modf(x)[0].sum(), [-2, -1.5, -0.0, 3], [1, 1, 1, 1]),
        (lambda x: np.nansum(np.nanvar(x, 0, ddof=1)), [[1, 1], [np.nan, 2]], [[0, -1], [0, 1]]),
        (lambda x: np.divide(1, x, out=np.zeros_like(x), where=x != 0).sum(), [0, 2], [0, -0.25]),
    ],
)
def test_the_gradient_at_a_kink(function, x, gradient):
    np.testing.assert_allclose(*interpreted(gl.grad(function), np.array(x, float)), gradient)


@pytest.mark.parametrize(
    ("matrix", "cofactors"),
    [
        ([[0, 1], [0, 4]], [[4, 0], [-1, 0]]),
        ([[1, 2, 3], [2, 4, 5], [3, 6, 8]], [[2, -1, 0], [2, -1, 0], [-2, 1, 0]]),
    ],
)
def test_the_gradient_of_a_singular_determinant(matrix, cofactors):
    (gradient,) = interpreted(gl.grad(np.linalg.det), np.array(matrix, float))
    np.testing.assert_allclose(gradient, cofactors, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_of_the_bits_of_floats_are_exact(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal * 5, info.tiny, 0.3, 1, 8, 1000, info.max, np.inf, np.nan]
    x = np.array([*sizes, *np.negative(sizes)], dtype)

    def exact(x):
        ends = np.nextafter(x, x[:, None]), np.copysign(x, x[:, None]), np.fmod(x, x[:, None])
        powers = np.ldexp(x, np.array([[-5000], [-30], [1], [140], [1100]]))
        return *np.frexp(x), *np.modf(x), np.signbit(x), np.spacing(x), np.sign(x), *ends, powers

    def close(x):
        pairs = np.logaddexp(x, x[:, None]), np.hypot(x, x[:, None]), np.fmax(x, x[:, None])
        return np.cbrt(x), np.log2(x), np.log10(x), np.exp2(x), np.heaviside(x, 0.5), *pairs

    actual = gl.jit(lambda x: (exact(x), close(x)))(x)
    with np.errstate(all="ignore"):
        for ours, theirs in zip(actual[0], exact(x), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)
        for ours, theirs in zip(actual[1], close(x), strict=True):
            np.testing.assert_allclose(ours, theirs, 4 * info.eps, 2 * info.smallest_subnormal)


def test_what_is_not_finite_spreads_no_further_than_in_numpy():
    def function(x, values):
        return np.interp(x, np.arange(7), values), np.convolve(x[:9], values[1:4])

    x, values = np.r_[-1:7:0.5, np.nan], np.array([1, np.nan, 2, np.inf, np.inf, -np.inf, 3])
    for actual, expected in zip(interpreted(function, x, values), function(x, values)):
        np.testing.assert_array_equal(actual, expected)


def test_logarithms_are_exact_at_powers():
    n = np.arange(22.0)
    np.testing.assert_array_equal(
        gl.jit(lambda a, b: (np.log2(a), np.log10(b)))(2**n, 10**n), [n, n]
    )


def test_a_singular_matrix_has_the_determinant_0():
    assert interpreted(np.linalg.det, np.array([[0.0, 1, 2], [0, 2, 4], [0, 5, 1]])) == [0]


def test_a_list_of_floats_keeps_its_digits_and_widens_nothing():
    for x in (X[0], X[0].astype(np.float32)):
        expected = x + np.array([0.1, 0.2, 0.3, 0.4], x.dtype)
        (actual,) = interpreted(lambda x: x + [0.1, 0.2, 0.3, 0.4], x)  # noqa: RUF005
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_state_may_be_put_together_by_np_array():
    def lorenz(state, rho):
        x, y, z = state
        return np.array([10 * (y - x), x * (rho - z) - y, x * y - 2 * z])

    jacobian = gl.jacfwd(lorenz)(np.array([1.0, 2, 3]), 28.0)
    np.testing.assert_array_equal(jacobian, [[-10, 10, 0], [25, -1, -1], [2, 1, -2]])
    np.testing.assert_array_equal(gl.vmap(lorenz, (1, None), 1)(X, 28.0), lorenz(X, 28.0))


def of_varying_rows(x):
    b = np.zeros_like(x)
    b[1:] = np.diff(x, axis=0)
    b[b > 1] = 1
    ramp = np.arange(x.shape[0], like=x)[:, None]
    moved = np.roll(x, 1, 0) + np.pad(x, ((1, 0), (0, 0)), "edge")[:-1] + np.tril(x) + ramp
    totals = x.std(0, ddof=1), x.max(0), np.cumsum(x, 0), np.linalg.norm(x), np.median(x, 0)
    shapes = x.reshape(-1, 2), np.repeat(x, 2, 0), np.vstack([x, x.mean(0)]), x.T.ravel()
    signals = np.convolve(x[:, 0], [1, 2], "same"), np.interp(0.3, np.sort(x[:, 0]), x[:, 1])
    return b, moved, *totals, *shapes, *signals, np.cov(x.T), np.einsum("ij,kj", x, x)


def test_sizes_may_vary():
    spec = gl.Spec((gl.Dim("n", min=2, max=50), 4), np.float64)
    compiled = gl.jit(of_varying_rows).lower(spec).compile()
    for rows in (2, 9):
        x = np.random.default_rng(rows).standard_normal((rows, 4))
        for actual, expected in zip(compiled(x), of_varying_rows(x), strict=True):
            np.testing.assert_allclose(actual, expected, 1e-12, 1e-12)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x[x > 0], ["shape of `x[mask]`", "np.where(mask"]),
        (np.unique, ["np.unique:", "shape of its result", "np.bincount"]),
        (np.nonzero, ["np.nonzero:", "shape of its result", "mask.sum()"]),
        (lambda x: x.nonzero(), ["shape of its result"]),
        (lambda x: np.where(x > 0), ["np.where: with one argument"]),
        (lambda x: np.bincount(x[0].astype(int)), ["`minlength`"]),
        (lambda x: np.bincount(x[0].astype(int), minlength=2), ["out of range"]),
        (lambda x: np.repeat(x, x[0].astype(int), 1), ["`repeats` must be known"]),
        (lambda x: x.reshape(x.argmax()), ["`shape` must be known", "static_argnums"]),
        (np.fft.fft, ["np.fft.fft:", "complex numbers"]),
        (lambda x: x * 1j, ["complex", "two arrays"]),
        (lambda x: x.astype(complex), ["complex", "two arrays"]),
        (np.linalg.svd, ["np.linalg.svd:", "lacks this function"]),
        (np.asarray, ["no value yet", "like=x"]),
        (lambda x: np.array([x[0], x[1]]), ["np.stack"]),
        (lambda x: math.exp(x[0, 0]), ["in place of `math`'s"]),
        (lambda x: X[x.argmax()], ["like=i"]),
        (lambda x: x[0, 0].item(), ["gl.debug_print"]),
        (lambda x: x.softmax(), ["gl.ops.softmax"]),
        (lambda x: ~((x > 0) + (x < 2)), ["Combine masks"]),
        (lambda x: x.sum(axis=2), ["np.sum: axis 2 is out of bounds"]),
        (lambda x: np.std(x, axis=2), ["np.std: axis 2"]),
        (lambda x: x.sum(dim=1), ["np.sum:", "dim"]),
        (lambda x: x[:0].max(), ["np.max:", "empty"]),
        (lambda x: x.reshape(5), ["np.reshape:", "does not fit"]),
        (lambda x: np.pad(x, 1, "linear_ramp"), ["np.pad: `mode` must be one of"]),
    ],
)
def test_what_cannot_be_traced_says_why(function, words):
    with pytest.raises(gl.Error) as caught:
        gl.jit(function)(X)
    assert [word for word in words if word not in str(caught.value)] == []


@pytest.mark.parametrize("use", [range, np.zeros, np.arange, lambda n: np.zeros_like(n, shape=n)])
def test_an_argument_that_is_a_size_is_told_to_be_static(use):
    with pytest.raises(gl.Error, match=r"^.*\n.*static_argnums"):
        gl.jit(lambda n: use(n))(3)


def test_numpys_own_refusal_of_traced_scalars_gets_a_remedy():
    with pytest.raises(TypeError, match="like=x"):
        gl.jit(lambda a: np.linalg.inv(np.array([[a, 1], [0, a]])))(2.0)


def test_a_traced_scalar_is_not_iterable():
    assert interpreted(lambda x: (np.iterable(x), np.iterable(x.sum())), X) == [True, False]


@pytest.mark.parametrize(
    "statement",
    [
        "b = np.exp(-dt * np.arange(4)) + np.arange(4) / count",
        "b = np.zeros_like(np.linspace(0, dt, 4)) + 0.1",
        "b = np.zeros_like(np.linspace(0, dt, 4)); b[1:] = v[1:]",
        "b = np.where(v > 0, 1.0, 0.0); b[:2][0] = v[0]",
        "b = np.gradient(np.insert(np.linspace(0, dt, 3), 0, 0.1)) + np.max(dt, initial=0.3)",
        "b = np.full(4, dt, like=v); np.add.at(b, [0, 0], v[1])",
        "b = np.full((4, 4), dt, like=v); np.fill_diagonal(b, v)",
        "b = np.interp(dt, np.arange(4), v) + np.interp(v, np.arange(0, 9, 3), np.arange(3))",
    ],
)
def test_python_numbers_cost_f64_code_no_digits(statement):
    def function(v, dt, count):
        exec(statement, names := {"np": np, "v": v, "dt": dt, "count": count})
        return names["b"] * v

    arguments = np.sqrt([2.0, 3, 5, 7]), 0.1, 3
    np.testing.assert_allclose(gl.jit(function)(*arguments), function(*arguments), 1e-14)


def test_large_integers_are_not_rounded_before_they_are_compared_or_subtracted():
    def function(t):
        counts = np.histogram(t, 3)[0], np.histogram(t, np.sort(t)[::2])[0]
        return *counts, np.interp(t - 1, np.sort(t), np.arange(5)), np.cov(t), np.gradient(t)

    times = 1_700_000_000 + np.array([3, 20, 7, 0, 12])
    for actual, expected in zip(gl.jit(function)(times), function(times), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-6)
        assert actual.dtype != np.float64


def test_python_numbers_widen_no_f32():
    x = np.ones(3, np.float32)
    results = gl.jit(lambda x, dt: (x * (dt * np.arange(3)), x + np.zeros_like(dt)))(x, 0.1)
    assert [y.dtype for y in results] == [np.float32] * 2


@pytest.mark.parametrize(
    ("function", "values", "tolerance"),
    [
        (special.logit, [0, 1e-30, 1e-8, 1e-7, 0.2, 0.3, 0.5001, 0.9999, 1], 1e-6),
        (lambda x: np.percentile(x, np.arange(0, 100, 10)).astype("f"), [0.1, 0.1], 0),
        (lambda x: np.histogram(x, 10, (0, 1))[0], np.arange(11) / 10, 0),
        (np.linalg.cholesky, [[4, np.nan], [2, 5]], 0),
        (np.linalg.cholesky, [[2e38, 0], [0, 1]], 1e-6),
        (lambda x: np.geomspace(*x, 4), [-1e-30, -1e30], 1e-5),
        (lambda x: np.geomspace(*x, 4)[::3], [0.3, 7.1], 1e-7),
        (lambda x: np.linalg.det(np.diag(x)), [1e20, 1e20, 1e-20, 1e-20], 1e-6),
        (lambda x: np.quantile(x, 0.9999), [-1e4, 1], 1e-3),
        (lambda x: np.histogram(x, [0, 0.7, 1])[0], [0.7], 0),
        (lambda x: np.logspace(x[0], 2, 3, base=x[1:]), [0, 2, 3, 4], 1e-6),
        (lambda x: np.gradient(x, np.arange(5.0)), [1, 2, np.nan, 4, 5], 0),
        (lambda x: special.xlogy(*x), [0, np.inf], 0),
        (np.linalg.det, [[0, 1], [0, 4]], 0),
        (np.nanvar, [1e30, -1e30, np.nan], 0),
        (lambda x: np.nanstd(x, ddof=2), [1, 2, np.nan], 0),
        (lambda x: np.var(x, dtype=int), [1, 2, 6], 0),
        (lambda x: np.signbit(np.modf(x)[0]), [-2, 2, -np.inf], 0),
        (lambda x: (x * 10).astype(np.int8) * np.float32(0.1), [-1.26, 12], 0),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_no_step_on_the_way_rounds_or_overflows_more_than_in_numpy(function, values, tolerance):
    x = np.float32(values)
    np.testing.assert_allclose(*interpreted(function, x), function(x), tolerance)


@pytest.mark.parametrize("function", [np.arange, np.tri])
def test_numpy_s_own_use_of_a_size_that_varies_is_told_to_add_like(function):
    with pytest.raises(gl.Error, match=r"size that varies.*like=x"):
        gl.jit(lambda x: function(x.shape[0])).lower(gl.Spec([gl.Dim("n", max=8)]))
