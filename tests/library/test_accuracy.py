"""Relative errors against mpmath: values and two derivatives, in the tails and far from 0."""

from functools import cache

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradloom as gl
from gradloom import ops

each_float = pytest.mark.parametrize("dtype", [np.float32, np.float64])
ROUNDINGS = 8  # the error allowed, in units of the type's epsilon


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def softplus(x):
    return mp.log1p(mp.exp(x))


def tanh_gelu(x):
    return x * sigmoid(mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3))


def both_signs(*magnitudes):
    return [*magnitudes, *(-x for x in magnitudes)]


NEAR_ZERO = (1e-20, 1e-7, 1e-3, 0.3)
TAILS = both_signs(*NEAR_ZERO, 2, 5, 9.5, 20, 40, 80)
BELLS = [*both_signs(*NEAR_ZERO, 1, 2, 3, 5, 7, 12.5), -21, -36]
UP_TO_ONE = both_signs(*NEAR_ZERO, 0.7, 0.999, 1 - 2**-23)
WIDE = both_signs(*NEAR_ZERO, 2, 1e3, 1e8, 1e11)

# The op, what it means, and where to try it.
ELEMENTWISE = {
    "sigmoid": (ops.sigmoid, sigmoid, TAILS),
    "tanh": (ops.tanh, mp.tanh, TAILS),
    "softplus": (ops.softplus, softplus, TAILS),
    "silu": (ops.silu, lambda x: x * sigmoid(x), TAILS),
    "mish": (lambda x: x * ops.tanh(ops.softplus(x)), lambda x: x * mp.tanh(softplus(x)), TAILS),
    "elu": (ops.elu, lambda x: x if x > 0 else mp.expm1(x), TAILS),
    "expm1": (ops.expm1, mp.expm1, TAILS),
    "gelu": (ops.gelu, lambda x: x * mp.ncdf(x), BELLS),
    "tanh gelu": (lambda x: ops.gelu(x, True), tanh_gelu, both_signs(*NEAR_ZERO, 1, 3, 5, 7, 9)),
    "erf": (ops.erf, mp.erf, both_signs(*NEAR_ZERO, 1, 3, 5, 9)),
    "softsign": (ops.softsign, lambda x: x / (1 + abs(x)), WIDE),
    "atan": (ops.atan, mp.atan, WIDE),
    "asinh": (ops.asinh, mp.asinh, WIDE),
    "acosh": (ops.acosh, mp.acosh, [1 + 2**-23, 1.001, 2, 1e3, 1e11]),
    "asin": (ops.asin, mp.asin, UP_TO_ONE),
    "acos": (ops.acos, mp.acos, UP_TO_ONE),
    "atanh": (ops.atanh, mp.atanh, UP_TO_ONE),
    "log1p": (ops.log1p, mp.log1p, UP_TO_ONE),
    "tan": (ops.tan, mp.tan, both_signs(*NEAR_ZERO, 1.57)),
}


def of_rows(op):
    """As a function of one logit, which competes with a constant one."""
    return lambda x: op(ops.stack([x, ops.zeros_like(x)], axis=1))


def cross_entropy(label):
    return of_rows(lambda z: ops.softmax_cross_entropy(z, np.full(len(z), label, np.int32)))


ELEMENTWISE |= {
    "log_softmax": (of_rows(lambda z: ops.log_softmax(z)[:, 0]), lambda x: -softplus(-x), TAILS),
    "its rival": (of_rows(lambda z: ops.log_softmax(z)[:, 1]), lambda x: -softplus(x), TAILS),
    "log_sum_exp": (of_rows(lambda z: ops.log_sum_exp(z, 1)), softplus, TAILS),
    "cross entropy": (cross_entropy(0), lambda x: softplus(-x), TAILS),
    "its other label": (cross_entropy(1), softplus, TAILS),
}


def slope(function):
    return gl.grad(lambda x: ops.sum(function(x)))


@cache
def derivatives(name, x):
    """Orders 0 to 3, with digits to spare for a tail that lies beside a number near 1."""
    with mp.workdps(50):
        return [float(d) for d in mp.diffs(ELEMENTWISE[name][1], mp.mpf(x), 3)]


@each_float
def test_values_and_two_derivatives(dtype):
    """An error may grow by what rounding the argument would change, and by no more."""
    limits = np.finfo(dtype)
    arguments = {
        name: np.resize(np.float32(points), 32).astype(dtype)  # whole vectors compile sooner
        for name, (_, _, points) in ELEMENTWISE.items()
    }

    @gl.jit
    def every_order(arguments):
        return {
            name: [f(arguments[name]) for f in (op, slope(op), slope(slope(op)))]
            for name, (op, _, _) in ELEMENTWISE.items()
        }

    faults = []
    for name, results in every_order(arguments).items():
        x = arguments[name]
        exact = np.array([derivatives(name, value) for value in x.tolist()]).T
        for order, got in enumerate(results):
            allowed = limits.eps * (ROUNDINGS * abs(exact[order]) + 2 * abs(x * exact[order + 1]))
            is_right = abs(got - exact[order]) <= allowed + limits.tiny
            faults += [
                f"{name}, order {order}, at {x[k]}: {got[k]}, not {exact[order, k]}"
                for k in np.flatnonzero(~is_right)
            ]
    assert not faults, "\n".join(faults)


def exact_moments(row):
    with mp.workdps(60):
        numbers = [mp.mpf(x) for x in row.tolist()]
        mean = mp.fsum(numbers) / len(numbers)
        deviations = [x - mean for x in numbers]
        return mean, deviations, mp.fsum(d * d for d in deviations) / len(numbers)


def standardized(row, eps):
    _, deviations, variance = exact_moments(row)
    return [float(d / mp.sqrt(variance + eps)) for d in deviations]


@gl.jit
def statistics(x):
    """Of each row."""
    by_group = ops.group_norm(x[:, :, None], 1)[:, :, 0]
    return ops.mean(x, 1), *ops.moments(x, 1), ops.layer_norm(x), by_group


def hard_rows(dtype):
    noise = np.random.default_rng(0).standard_normal(768)
    if np.issubdtype(dtype, np.integer):
        limits, steps = np.iinfo(dtype), np.arange(768, dtype=dtype) % 3
        pairs = [7, 7], [limits.max, limits.min // 2], [2000000001, -2000000000]
        repeated = (np.resize(np.array(pair, dtype), 768) for pair in pairs)
        return [steps + 1700000000, limits.max - steps, limits.min + steps, *repeated]
    step = np.finfo(dtype).eps
    return [
        *(np.full(768, constant) for constant in (1234.567, 100000.1, -3e-9, 1e25)),
        noise + 100000.1,
        1 + step * (noise > 1),  # the mean falls between two floats
        np.r_[1e4, noise[1:]],
        np.r_[1, np.zeros(766), 1],
    ]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_means_and_variances(dtype):
    x = np.array(hard_rows(dtype), dtype)
    mean, average, variance, *normalized = statistics(x)
    tolerance = ROUNDINGS * np.finfo(mean.dtype).eps
    exact = [exact_moments(row) for row in x]
    for got in (mean, average):
        assert_allclose(got, [float(row[0]) for row in exact], rtol=tolerance)
    assert_allclose(variance, [float(row[2]) for row in exact], rtol=tolerance)
    want = np.array([standardized(row, 1e-5) for row in x])
    for got in normalized:
        assert (abs(got - want).max(1) <= tolerance * abs(want).max(1)).all()
    is_constant = (x == x[:, :1]).all(1)
    assert_array_equal(mean[is_constant], x[is_constant, 0])


@pytest.mark.parametrize(
    ("dtype", "large", "too_large"), [(np.float32, 1e20, 1e38), (np.float64, 1e200, 1e308)]
)
def test_large_numbers_normalize_and_an_overflow_shows(dtype, large, too_large):
    signs = np.array([1, -1, 1, -1], dtype)
    x, cotangent = np.stack([signs * large, signs * too_large]), np.eye(4, dtype=dtype)[[0, 0]]

    @gl.jit
    def norms(x):
        functions = ops.layer_norm, ops.rms_norm, lambda x: ops.group_norm(x, 1)
        return [(y, *pull(cotangent)) for y, pull in (gl.vjp(f, x) for f in functions)]

    centered, plain = [0.5, 0, -0.5, 0], [0.75, 0.25, -0.25, 0.25]
    tolerance = ROUNDINGS * np.finfo(dtype).eps
    for (y, dx), slopes in zip(norms(x), [centered, plain, centered], strict=True):
        assert_allclose(y[0], signs, rtol=tolerance)
        assert_allclose(dx[0] * large, slopes, atol=tolerance)
        assert np.isnan(y[1]).all()


def test_an_overflowed_variance_is_no_zero():
    x = np.float32([1e20, -1e20, 1e20, -1e20])
    both = gl.jit(
        lambda x: [ops.batch_norm(x, *ops.moments(x)), ops.local_response_normalization(x)]
    )
    assert np.isnan(both(x)).all()


def test_a_mean_neither_overflows_nor_loses_an_infinity():
    x = np.float32([[3e38, 3e38], [np.inf, 1], [np.inf, -np.inf]])
    for dtype in (np.float32, np.float64):
        assert_array_equal(ops.mean(x.astype(dtype), 1), [x[0, 0], np.inf, np.nan])


def test_gelu_keeps_the_sign_of_zero():
    assert np.signbit(ops.gelu(np.float32([-0.0, 0.0]))).tolist() == [True, False]


def test_a_pool_sums_integers_before_it_rounds():
    x = np.int32([2000000001, -2000000000]).reshape(1, 2, 1)
    assert ops.avg_pool(x, [1, 2], 1, "valid") == 0.5


def test_statistics_of_weak_numbers_widen_nothing():
    module = gl.loads("""
op f(x: T[N]) -> y:
    k[i in N] = i
    pooled = avg_pool(reshape(k, [2, 2, 1]), 2, 1, "valid")
    y = x * mean(0.5 * k) * moments(k)[1] * log_sum_exp(k) * layer_norm(k) * pooled
""")
    assert module.f(np.float32([1, 2, 3, 4])).dtype == np.float32


def test_fma_has_derivatives_in_a_body_and_is_linear_in_a_rule():
    module = gl.loads("""
op cubic(x: T[...], w: T[...]) -> y:
    y = math.fma(math.fma(x, x, w), x, w)

op triple(x: T[...]) -> y:
    y = 3 * x

grad triple:
    x.grad = math.fma(2, y.grad, y.grad)
""")
    x, w = np.array([0.5, -2]), np.array([3, 0.25])
    assert_array_equal(module.cubic(x, w), x**3 + w * x + w)
    gl.check_grads(module.cubic, (x, w))
    _, tangent = gl.jvp(lambda x: module.triple(module.cubic(x, x)), [x], [w])
    assert_array_equal(tangent, 3 * (3 * x**2 + 2 * x + 1) * w)
