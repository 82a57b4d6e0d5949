"""The side of a conditional that is not taken raises nothing, and adds nothing to the gradient."""

import re

import numpy as np
import pytest
from language.support import assert_close, assert_same, f32, gradient, i32, op, refusal

import gradloom as gl

ROOTS = [
    "y[i] = sqrt(x[i]) if x[i] > 0 else 0",
    "y[i] = 0 if x[i] <= 0 else x[i] ** 0.5",
    "y[i] = x[i] / sqrt(x[i]) if x[i] > 0 else 0",
    "y[i] = root(x[i]) if x[i] > 0 else 0",
    "y[i] = sum(sqrt(x[i]) for k in 2 if x[i] > 0) / 2",
    "y = sqrt(x) if x > 0 else 0",
    "y = x / sqrt(x) if x > 0 else 0",
    "y = [sqrt(x)][0] if x > 0 else 0",
    "y = root(x) if x > 0 else 0",
    "y = (sqrt(x) if x != 0 else 0) if x >= 0 else 0",
]


@pytest.mark.parametrize("statement", ROOTS)
def test_untaken_root(statement):
    f = op(f"def root(v):\n  r = sqrt(v)\n  return r\nop f(x: T[N]) -> y:\n  {statement}")
    y, pull = gl.vjp(f, f32(-1, 0, 4))
    assert_same(y, f32(0, 0, 2))
    assert_same(pull(f32(1, 1, 1))[0], f32(0, 0, 0.25))


@pytest.mark.parametrize(
    "statement", ["y[n] = log(x[n]) if x[n] > 0 else 0", "y = log(x) if x > 0 else 0"]
)
def test_untaken_side_to_second_order(statement):
    f = op(f"op f(x: T[N]) -> y:\n  {statement}")
    x = np.array([-1.0, 0, 2])
    assert_close(gradient(gl.grad(lambda x: gl.ops.sum(f(x))), x), [0, 0, -0.25])
    gl.check_grads(f, (np.array([-1.0, 0.5, 2]),), order=2)


@pytest.mark.parametrize(
    ("total", "expected"),
    [
        ("sum(w[k] for k if w[k] > 0)", 13),
        ("sum(sqrt(w[k]) for k if w[k] > 0)", 5),
        ("sum(w if w > 0 else 0)", 13),
        ("abs(w)[2]", 9),
        ("abs(w).shape[0]", 3),
    ],
)
@pytest.mark.parametrize("x", [f32(1, -1), f32(1, -1, -1)])
def test_whole_tensor_condition_does_not_reach_other_positions(total, expected, x):
    f = op(f"op f(x: T[N], w: T[K]) -> y:\n  y = {total} * x if x > 0 else 0")
    assert_same(f(x, f32(4, -1, 9)), np.where(x > 0, expected * x, 0))


@pytest.mark.parametrize("shape", [(), (2,)])
def test_reduction_that_is_taken_nowhere(shape):
    f = op("op f(x: T[N], c: bool[...]) -> y:\n  y = sum(log(x)) if c else 0")
    assert_same(gradient(f, f32(0, 1, -1), np.zeros(shape, bool)), f32(0, 0, 0))


@pytest.mark.parametrize(
    "side",
    [
        "sum(log(x) * w, 1)",
        "sum(w / x, 1)",
        "log(x) @ w",
        "sqrt(x * w) @ w",
        "prod(sqrt(x) * w, 1)",
        "softmax(log(x) * w) @ w",
        "sum(cumprod(log(x) * w, 1), 1)",
        "transpose(log(x) * w)[0, 0] + sum(transpose(log(x) * w), 0)",
        "scaled_log(sum(x, 1), w[0])",
        "rows(x, w)",
    ],
)
@pytest.mark.parametrize("untaken", [[0, 0], [-1, 0], [np.nan, np.inf]])
def test_untaken_row_of_an_op_that_mixes_positions(side, untaken):
    f = op(f"""
        op scaled_log(x: T[N], a: T[]) -> y:
            y[i] = a * log(x[i])
        def rows(x, w):
            r[i] = sum(w[k] / x[i, k] for k)
            return r
        op f(x: T[M, N], w: T[N], c: bool[M]) -> y:
            y = {side} if c else 0
    """)

    def gradients(row):
        first = gl.grad(lambda x, w: gl.ops.sum(f(x, w, np.array([True, False]))), (0, 1))
        second = gl.grad(lambda x, w: sum(gl.ops.sum(g * g) for g in first(x, w)), (0, 1))
        x, w = np.array([[2.0, 3], row]), np.array([0.5, 2])
        return *first(x, w), *second(x, w)

    for actual, expected in zip(gradients(untaken), gradients([4, 5]), strict=True):
        assert_same(actual, expected)


def test_a_taken_nan_still_reaches_the_gradient():
    f = op("op f(x: T[M, N], c: bool[M]) -> y:\n  y = sum(sqrt(x), 1) if c else 0")
    dx = gradient(f, -np.ones((2, 1), np.float32), np.array([True, False]))
    assert_same(dx.ravel(), f32(np.nan, 0))


def test_second_gradient_where_a_taken_position_has_a_gradient_of_zero():
    f = op("op f(x: T[M, N], c: bool[M]) -> y:\n  y = sum(log(x), 1) if c else 0")
    slope = gl.grad(lambda x: gl.ops.sum(f(x, np.array([True, False])) ** 2))
    assert_close(gradient(slope, np.array([[1.0], [0]])).ravel(), [2.0, 0])


@pytest.mark.parametrize(
    "statement",
    ["y[i] = x[k[i] - 1] if c[i] else 0", "y = x[k[0] - 1] if c else 0", "y = g(x, k) if c else 0"],
)
def test_untaken_lookup_is_not_checked(statement):
    source = f"""
        op g(x: T[N], k: i32[M]) -> y:
            y[i] = x[k[i] - 1]
        op f(x: T[N], k: i32[M], c: bool[M]) -> y:
            {statement}
    """
    x, k = f32(1, 2, 3), i32(9, 9)
    assert_same(op(source)(x, k, np.array([False, False])), f32(0, 0))
    assert "index 8 is out of range" in refusal(source, x, k, np.array([True, True]))


def test_untaken_call_of_an_op_with_a_scalar_parameter():
    f = op("""
        op g(x: T[N], a: T[]) -> y:
            y[i] = a * sqrt(x[i])
        op f(x: T[N]) -> y:
            y = g(x, x[2]) if x > 0 else 0
    """)
    assert_same(gradient(f, f32(-1, 0, 4)), f32(0, 0, 3))


@pytest.mark.parametrize("value", ["reshape(x[0], [1])[0]", "sum(x[0])", "abs(x[0])"])
def test_op_on_a_scalar_under_a_condition_on_elements(value):
    f = op(f"op f(x: T[N]) -> y:\n  y[i] = {value} if x[i] > 1 else 0")
    assert_same(f(f32(1, 2, 3)), f32(0, 1, 1))


def test_and_guards_its_right_side():
    f = op("op f(x: T[N]) -> y:\n  y[i] = i > 0 and x[i - 1] < x[i]")
    assert_same(f(f32(1, 2, 0)), np.array([False, True, False]))


HELPERS = """
    def total(t):
        return sum(t)
    def total_of_exp(x):
        t = exp(x)
        return sum(t)
    def flipped(t):
        r[i in 3, j in 3] = t[2 - i, j]
        return r
    def inverse(x):
        t = 1 / x
        return t
    def inverses(x):
        t[i] = 1 / x[i]
        return t
    op share(x: T[...]) -> y:
        y = x / prod(x.shape)
    op turned(x: T[M, N @ 0]) -> y:
        y = x
"""
SQUARE = np.arange(9.0).reshape(3, 3) / 4


@pytest.mark.parametrize(
    ("side", "x", "reference"),
    [
        ("total(exp(x))", SQUARE, lambda x: np.exp(x).sum()),
        ("total_of_exp(x)", SQUARE, lambda x: np.exp(x).sum()),
        ("flipped(exp(x))", SQUARE, lambda x: np.exp(x)[::-1]),
        ("[sum(t) for t in [exp(x)]][0]", SQUARE, lambda x: np.exp(x).sum()),
        ("math.transpose(exp(x), [1, 0])", SQUARE, lambda x: np.exp(x).T),
        ("turned(x)", SQUARE, np.transpose),
        ("squeeze(x)", SQUARE[:, :1], np.squeeze),
        ("expand_dims(x, 0)", SQUARE[1], lambda x: x[None]),
        ("share(x)", SQUARE[1], lambda x: x / 3),
        ("share(exp(x))", SQUARE[1], lambda x: np.exp(x) / 3),
    ],
)
def test_a_condition_does_not_change_the_values_of_its_side(side, x, reference):
    f = op(f"{HELPERS}    op f(x: T[...], c: bool[...]) -> y:\n        y = {side} if c else 0")
    c = SQUARE > 0.8
    assert_close(f(x, c), np.where(c, reference(x), 0))
    gl.check_grads(lambda x: f(x, c), (x,), order=2)


@pytest.mark.parametrize(
    "statement",
    [
        "y = inverse(x) if x > 0 else 0",
        "y = inverses(x) if x > 0 else 0",
        "y[i] = inverse(x)[i] if x[i] > 0 else 0",
        "y[i] = (1 / x)[i] if x[i] > 0 else 0",
        "y[i] = reciprocal(x)[i] if x[i] > 0 else 0",
    ],
)
def test_untaken_positions_of_a_tensor_that_is_stored_inside_the_conditional(statement):
    f = op(f"{HELPERS}    op f(x: T[N]) -> y:\n        {statement}")
    assert_same(gradient(f, f32(0, 1, 2)), f32(0, -1, -0.25))


@pytest.mark.parametrize("side", ["sqrt(x)", "sqrt(1 / x) * x", "pow(x + 0 * c, x / 8)"])
def test_untaken_op_on_a_tensor_that_is_smaller_than_the_condition(side):
    f = op(f"op f(x: T[N], c: bool[M, N]) -> y:\n  y = {side} if c else 0")
    x, c = f32(0, -1, 4), np.array([[False, False, True], [False, False, False]])
    assert_same(gradient(f, x, c)[:2], f32(0, 0))
    assert "taken" not in f.lower(x, c).text("graph")  # which would cost a pass over `c`


@pytest.mark.parametrize("statement", ["y = g(x) if c else 0", "y[i] = g(x[i]) if c[i] else 0"])
def test_a_rule_that_adds_a_term_adds_it_only_where_it_is_taken(statement):
    f = op(f"""
        op g(x: T[...]) -> y:
            y = x
        grad g saves x:
            x.grad = y.grad + x
        op f(x: T[N], c: bool[N]) -> y:
            {statement}
    """)
    _, pull = gl.vjp(f, f32(1, 2, 3), np.array([True, True, False]))
    assert_same(pull(f32(0, 1, 1))[0], f32(1, 3, 0))


def test_a_rule_that_adds_a_term_adds_none_if_its_side_is_taken_nowhere():
    f = op("""
        op g(x: T[...]) -> y:
            y = x
        grad g saves x:
            x.grad = y.grad + x
        op f(x: T[N], c: bool[N]) -> y:
            y = sum(g(x)) if c else 0
    """)
    assert_same(gradient(f, f32(1, 2), np.zeros(2, bool)), f32(0, 0))


def test_untaken_elements_spare_a_scalar_parameter():
    f = op("""
        op g(x: T[...], a: T[]) -> y:
            y = a * log(x)
        op f(x: T[N], a: T[]) -> y:
            y[i] = g(x[i], a) if x[i] > 0 else 0
    """)
    assert_close(gradient(f, np.array([-1.0, 0, 2]), np.float64(3), argnum=1), np.log(2))


@pytest.mark.parametrize(
    "side",
    ["g(k)", "abs(2 ** n)", "g(k) * sum(w)", "(g(k) if w[0] > 0 else 0)", "(g(k) if w > 0 else 0)"],
)
def test_a_check_on_each_position_is_muted_by_position(side):
    source = f"""
        op g(k: i32[...]) -> y:
            y = k + 1
        op f(k: i64[N], w: i32[1], c: bool[N]) -> y:
            n[i in N] = -i
            y = {side} if c else 0
    """
    k, w = np.array([0, 2**40]), i32(1)
    assert_same(op(source)(k, w, np.array([True, False])), i32(1, 0))
    assert re.search("cannot hold|negative power", refusal(source, k, w, np.array([False, True])))


def test_a_check_under_an_op_that_mixes_positions_holds_for_all():
    source = """
        op total(k: i32[N]) -> y:
            y = sum(k)
        op f(k: i64[N], c: bool[N]) -> y:
            y = total(k) if c else 0
    """
    assert "cannot hold" in refusal(source, np.array([0, 2**40]), np.array([True, False]))


@pytest.mark.parametrize("side", ["sqrt(x[0] * x)", "sum(sqrt(transpose(outer(x))), 0)"])
def test_untaken_side_under_every_transform(side):
    f = op(f"""
        def outer(x):
            t[i, j in 1] = x[0] * x[i]
            return t
        op f(x: T[N]) -> y:
            y = {side} if x > 0 else 0
    """)
    x, expected = np.array([1.0, -1, 4]), [[1, 0, 0], [0, 0, 0], [1, 0, 0.25]]
    for mode in (gl.jacfwd, gl.jacrev):
        assert_close(gl.vmap(mode(f))(x[None].repeat(2, 0))[1], expected)
    assert_close(gl.jacrev(gl.jacfwd(f))(x), gl.hessian(f)(x))
    assert np.isfinite(gl.hessian(f)(x)).all()
