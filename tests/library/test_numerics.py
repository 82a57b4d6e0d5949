"""Elementwise ops and reductions where formulas go wrong: tails, kinks, NaN and the infinities."""

import mpmath
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import gradloom as gl
from gradloom import ops

FLOATS = [np.float32, np.float64]


def with_gradients(function, *args):
    """The result, and then the gradient of its sum by each argument."""

    def both(*args):
        y, pull = gl.vjp(function, *args)
        return y, *pull(ops.ones_like(y))

    return gl.jit(both)(*args)


def assert_close(got, want, ulps=8):
    """Relative to each value, however small, down to the subnormals."""
    limits = np.finfo(got.dtype)
    with np.errstate(over="ignore"):
        rounded = np.array(want, np.float64).astype(got.dtype)
    assert_allclose(got, rounded, rtol=ulps * limits.eps, atol=limits.tiny)


def exactly(function, *arrays):
    with mpmath.workdps(40):
        return [
            float(function(*map(mpmath.mpf, row))) for row in zip(*(a.tolist() for a in arrays))
        ]


def magnitudes(dtype):
    extremes = [np.finfo(dtype).tiny, np.finfo(dtype).max / 2]
    return np.array([*np.geomspace(1e-9, 700, 60), 1e9, 1e19, 1e30, *extremes], dtype)


def logistic(x):
    return 1 / (1 + mpmath.exp(-x))


VALUES_AND_SLOPES = {
    "sigmoid": (logistic, lambda x: logistic(x) * logistic(-x)),
    "softplus": (lambda x: mpmath.log1p(mpmath.exp(x)), logistic),
    "elu": (lambda x: x if x > 0 else mpmath.expm1(x), lambda x: mpmath.exp(min(x, 0))),
    "silu": (lambda x: x * logistic(x), lambda x: logistic(x) * (1 + x * logistic(-x))),
    "expm1": (mpmath.expm1, mpmath.exp),
    "asinh": (mpmath.asinh, lambda x: 1 / mpmath.sqrt(1 + x * x)),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", VALUES_AND_SLOPES)
def test_accurate_over_the_whole_range(name, dtype):
    x = np.concatenate([magnitudes(dtype), -magnitudes(dtype)])
    for got, reference in zip(with_gradients(getattr(ops, name), x), VALUES_AND_SLOPES[name]):
        assert_close(got, exactly(reference, x))


@pytest.mark.parametrize("dtype", FLOATS)
def test_slopes_keep_their_digits_near_one(dtype):
    gaps = np.finfo(dtype).eps * np.array([1, 3, 1001], dtype)
    for op, x, slope in [
        (ops.asin, 1 - gaps, lambda x: 1 / mpmath.sqrt(1 - x * x)),
        (ops.atanh, gaps - 1, lambda x: 1 / (1 - x * x)),
        (ops.acosh, np.append(1 + gaps, dtype(1e30)), lambda x: 1 / mpmath.sqrt(x * x - 1)),
    ]:
        assert_close(with_gradients(op, x)[1], exactly(slope, x))


SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


@pytest.mark.parametrize(
    ("op", "values", "slopes"),
    [
        (ops.sigmoid, [0, 0.5, 1], [0, 0.25, 0]),
        (ops.softplus, [0, np.log(2), inf], [0, 0.5, 1]),
        (ops.elu, [-1, 0, inf], [0, 1, 1]),
        (ops.selu, [-SELU_SCALE * SELU_ALPHA, 0, inf], [0, SELU_SCALE * SELU_ALPHA, SELU_SCALE]),
        (ops.silu, [0, 0, inf], [0, 0.5, 1]),
        (ops.gelu, [0, 0, inf], [0, 0.5, 1]),
        (lambda x: ops.gelu(x, approximate=True), [0, 0, inf], [0, 0.5, 1]),
        (ops.tanh, [-1, 0, 1], [0, 1, 0]),
        (ops.erf, [-1, 0, 1], [0, 2 / np.sqrt(np.pi), 0]),
    ],
)
def test_limits_and_nan_in_every_lane(op, values, slopes):
    x = np.tile(np.float32([-inf, -0.0, inf, nan]), 9)[:-1]
    y, dx = with_gradients(op, x)
    assert_close(y, np.resize([*values, nan], x.size))
    assert_close(dx, np.resize([*slopes, nan], x.size))


def test_nan_is_nan_at_every_length():
    inputs = [np.full(n, nan, np.float32) for n in range(1, 34)]
    results = gl.jit(lambda xs: [(ops.exp(x), ops.sigmoid(x)) for x in xs])(inputs)
    assert np.isnan(np.hstack(results)).all()


@pytest.mark.parametrize("dtype", FLOATS)
def test_lengths_and_angles_neither_overflow_nor_underflow(dtype):
    a, b = (grid.ravel() for grid in np.meshgrid(magnitudes(dtype)[::4], -magnitudes(dtype)[-9:]))
    length, da, db = with_gradients(ops.complex_abs, a, b)
    assert_close(length, exactly(mpmath.hypot, a, b))
    assert_close(da, exactly(lambda a, b: a / mpmath.hypot(a, b), a, b))
    assert_close(db, exactly(lambda a, b: b / mpmath.hypot(a, b), a, b))
    _, da, db = with_gradients(ops.atan2, a, b)
    assert_close(da, exactly(lambda a, b: b / (a * a + b * b), a, b))
    assert_close(db, exactly(lambda a, b: -a / (a * a + b * b), a, b))


def test_complex_abs_at_special_points():
    real, imag = np.float32([0, -inf, inf, nan, 3]), np.float32([0, 2, inf, 1, nan])
    length, d_real, d_imag = with_gradients(ops.complex_abs, real, imag)
    assert_array_equal(length, np.hypot(real, imag))
    assert_close(d_real, [0, -1, 0.5**0.5, nan, nan])
    assert_close(d_imag, [0, 0, 0.5**0.5, nan, nan])
    assert ops.complex_abs(np.float32(nan), np.float32(inf)) == inf


def test_pow_where_its_formulas_are_singular():
    base, exponent = np.float32([0, 0, 2, 0, inf]), np.float32([2, 1, 2, 0, -1])
    _, d_base, d_exponent = with_gradients(ops.pow, base, exponent)
    assert_close(d_base, [0, 1, 4, 0, 0])
    assert_close(d_exponent, [0, 0, 4 * np.log(2), 0, 0])


def test_pow_has_its_mixed_derivative_at_an_exponent_of_zero():
    assert gl.grad(gl.grad(ops.pow), argnums=1)(np.float32(4), np.float32(0)) == 0.25


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_pow_of_integers_is_exact(dtype):
    base = np.array([[-3], [-1], [0], [1], [2], [7]], dtype)
    exponent = np.array([0, 1, 2, 11, 19, 39, np.iinfo(dtype).max], dtype)
    assert_array_equal(ops.pow(base, exponent), np.power(base, exponent), strict=True)
    inverses = ops.pow(base, np.array([-1, -2], dtype))
    assert inverses.T.tolist() == [[0, -1, 0, 1, 0, 0], [0, 1, 0, 1, 0, 0]]


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_division_never_traps(dtype):
    values = np.array([np.iinfo(dtype).min, -7, -1, 0, 2, 7, np.iinfo(dtype).max], dtype)
    a, b = values[:, None], values
    with np.errstate(all="ignore"):
        for op, want in [(ops.floor_div, a // b), (ops.div, a // b), (ops.mod, a % b)]:
            assert_array_equal(op(a, b), want, strict=True)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_bit_operations(dtype):
    bits = gl.loads("""
op both(a: T[...], b: T[...]) -> mixed, shifted:
    mixed, shifted = math.xor(a, b), math.shift_right(a, b)
""")
    width = np.iinfo(dtype).bits
    values, counts = [-1, -12345, 0, 99, np.iinfo(dtype).min], [-1, 0, 1, 31, 32, 63, 64]
    a, b = np.array(values, dtype)[:, None], np.array(counts, dtype)
    mixed, shifted = bits.both(a, b)
    assert_array_equal(mixed, a ^ b, strict=True)
    want = [[value % 2**width >> n if n >= 0 else 0 for n in counts] for value in values]
    assert shifted.view(f"u{width // 8}").tolist() == want
    with pytest.raises(gl.Error, match="xor` takes integers"):
        bits.both(1.5, 2)


def test_integers_keep_their_type_and_every_digit():
    x = np.array([-(2**53) - 1, 0, 2**53 + 1, 2**53 + 2])
    for got, want in [
        (ops.relu(x), np.maximum(x, 0)),
        (ops.relu6(x), np.clip(x, 0, 6)),
        (ops.sign(x), np.sign(x)),
        (ops.round(x), x),
        (ops.clip_by_value(x, -5, 2**53 + 1), np.clip(x, -5, 2**53 + 1)),
        (ops.cumsum(x), np.cumsum(x)),
        (ops.cumprod(x[2:]), np.cumprod(x[2:])),
        (ops.max(x), np.max(x)),
        (ops.arg_max(x), np.int32(3)),
        (ops.cumsum(x > 0), np.int32([0, 0, 1, 2])),
        (ops.cumprod(x != 0), np.int32([1, 0, 0, 0])),
    ]:
        assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_nan_anywhere_wins(axis):
    x = np.tile(np.arange(19, dtype=np.float32), (19, 1))
    np.fill_diagonal(x, nan)
    for op in [ops.max, ops.min, ops.log_sum_exp]:
        assert np.isnan(op(x, axis)).all()
    for op in [ops.arg_max, ops.arg_min]:
        assert_array_equal(op(x, axis), np.arange(19))


def test_long_sums_do_not_drift():
    x = np.full(2**20, 0.1, np.float32)
    assert_allclose(ops.sum(x), 104857.6, rtol=1e-6)
    assert_allclose(ops.mean(x), 0.1, rtol=1e-6)
    assert_allclose(ops.cumsum(x), 0.1 * np.arange(1, x.size + 1), rtol=1e-6)


def test_variance_survives_a_large_mean():
    x = np.float32([1, 2, 3, 6]) + 100_000
    assert ops.moments(x) == (100_003, 3.5)


def test_softmax_of_extreme_logits():
    logits = np.float32([[0, -1e9, -1e9], [-inf, 0, 0], [1000, 1000, -inf]])
    want = [[1, 0, 0], [0, 0.5, 0.5], [0.5, 0.5, 0]]
    assert_array_equal(ops.softmax(logits), want)
    assert_close(np.exp(ops.log_softmax(logits)), want)
    fused = gl.jit(lambda x: ops.softmax(x * 0.3))
    assert_array_equal(fused(np.float32([1e14, -1e14, 0])), [1, 0, 0])


def test_log_sum_exp_of_extreme_rows():
    x = np.float32([[-inf, -inf], [0, 0], [inf, 1], [1e30, 1e30], [-inf, -1e4]])
    y, dx = with_gradients(lambda x: ops.log_sum_exp(x, axis=1), x)
    assert_close(y, special.logsumexp(x.astype(float), axis=1))
    assert_array_equal(dx, [[0.5, 0.5], [0.5, 0.5], [1, 0], [0.5, 0.5], [0, 1]])
    assert ops.log_sum_exp(np.zeros(0)) == -inf


def test_products_have_gradients_at_zeros():
    x = np.float32([[2, 0, 3], [0, 5, 0]])
    assert_array_equal(with_gradients(lambda x: ops.prod(x, 1), x)[1], [[0, 6, 0], [0, 0, 0]])
    assert_array_equal(with_gradients(lambda x: ops.cumprod(x, 1), x)[1], [[1, 8, 0], [6, 0, 0]])


SMOOTH_AT_ZERO = (
    *("expm1", "log1p", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh"),
    *("tanh", "asinh", "atanh", "erf", "sigmoid", "softplus", "max", "min", "log_sum_exp"),
)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *[(name, [[-0.7, 0.0, 0.4]]) for name in SMOOTH_AT_ZERO],
        *[(name, [[-0.7, 0.4]]) for name in ("abs", "relu")],
        ("acosh", [[1.2, 3.0]]),
        *[(name, [[[0.5], [2.0]], [-2.0, 0.0, 0.5]]) for name in ("pow", "atan2", "complex_abs")],
    ],
)
def test_rules_differentiate_correctly(name, args):
    gl.check_grads(getattr(ops, name), tuple(map(np.array, args)), order=2)


X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("name", "args", "cause"),
    [
        ("add_n", [[]], "`tensors` must hold at least one"),
        ("add_n", [[X, X.T]], r"tensors\[1\]"),
        ("clip_by_value", [X, 1, -1], "`clip_value_min`, 1, must not exceed"),
        ("clip_by_value", [X, 0, nan], "`clip_value_max` must be a number"),
        ("leaky_relu", [X, "steep"], "`alpha` must be a number"),
        ("where", [X, X, X], "`condition` must be bool"),
        ("all", [X], "`x` must be bool"),
        ("arg_max", [X[:0]], "`x` has no elements along `axis` 0"),
        ("max", [X, 0, "yes"], "`keep_dims` must be True or False"),
        ("moments", [X, 2], "`axis`"),
        ("log_sum_exp", [X, [0, 0]], "`axis`"),
        ("cumsum", [X, 0, None], "`exclusive` must be True or False"),
    ],
)
def test_refusals_name_the_op_the_argument_and_the_cause(name, args, cause):
    with pytest.raises(gl.Error, match=f"{name}: .*{cause}"):
        getattr(ops, name)(*args)
