"""Gradient rules. Most of these are wrong on purpose, to show that they are used."""

import numpy as np
import pytest
from language.support import (
    assert_close,
    assert_same,
    f32,
    gradient,
    normal,
    op,
    refusal,
    underlined,
)

import gradloom as gl

SOFTMAX = """
    op f(logits: T[*B, N @ dim], dim=-1) -> y: T[*B, N @ dim]:
        top[*b] = max(logits[*b, n] for n)
        e[*b, n] = exp(logits[*b, n] - top[*b])
        total[*b] = sum(e[*b, n] for n)
        y[*b, n] = e[*b, n] / total[*b]

    grad f saves y:
        t = y.grad * y
        logits.grad = t - sum(t, dim, keep_dims=True) * y
"""


@pytest.mark.parametrize("dim", [0, -1])
def test_rule_sees_tensors_as_the_caller_does(dim):
    f, x = op(SOFTMAX), normal(2, 3, 4)
    assert_close(f(x, dim), np.exp(x) / np.exp(x).sum(dim, keepdims=True))
    gl.check_grads(lambda x: f(x, dim), (x,), order=2)


def test_rule_decides_the_slope_at_a_kink():
    f = op("""
        op f(x: T[...]) -> y:
            y = x if x >= 0 else -x
        grad f saves x:
            x.grad = y.grad * step(x, -1)
    """)
    assert_same(gradient(f, f32(-2, 0, 2)), f32(-1, -1, 1))


def test_saved_intermediate_to_second_order():
    f = op("""
        op f(x: T[N]) -> y:
            square[i] = x[i] * x[i]
            y = square * x
        grad f saves square:
            x.grad[i] = 3 * square[i] * y.grad[i]
    """)
    assert_same(gradient(f, f32(1, 2)), f32(3, 12))
    gl.check_grads(f, (normal(3),), order=2)


def test_unused_output_has_a_zero_gradient():
    f = op("""
        op f(x: T[N]) -> a, b:
            a = x
            b = x
        grad f:
            x.grad = 2 * a.grad + 30 * b.grad
    """)
    assert_same(gradient(lambda x: f(x)[0], f32(1, 2)), f32(2, 2))


@pytest.mark.parametrize("parameter", ["T[...]", "T[]", "T[N]", "T[*B, M, N]"])
@pytest.mark.parametrize(
    ("statement", "x", "expected"),
    [
        ("y[i] = g(x[i])", f32(1, 2), f32(2, 2)),
        ("y[i] = g(x[i])", f32(1), f32(2)),
        ("y = sum(g(x[i] * j) for i, j in 3)", f32(1, 2), f32(6, 6)),
        ("y[t] = g(y[t - 1] ?? 0) + x[t]", f32(1, 2, 3), f32(7, 3, 1)),
    ],
)
def test_rule_is_honoured_on_elements(parameter, statement, x, expected):
    f = op(f"""
        op g(x: {parameter}) -> y:
            y = x
        grad g:
            x.grad = 2 * y.grad
        op f(x: T[N]) -> y:
            {statement}
    """)
    assert_same(gradient(f, x), expected)


def test_rule_of_scalars_on_an_element_and_a_scalar():
    f = op("""
        op g(x: T[], a: T[]) -> y:
            y = x * a
        grad g saves x, a:
            x.grad = y.grad * a
            a.grad = 2 * y.grad * x
        op f(x: T[N], a: T[]) -> y:
            y[i] = g(x[i], a)
    """)
    assert gradient(f, f32(1, 2), np.float32(5), argnum=1) == 6


def test_singular_rule_of_an_operator_on_elements():
    f = op("op f(a: T[N], b: T[N]) -> y:\n  y[i] = a[i] ** b[i]")
    a, b = np.array([0.0, 0, 2]), np.array([2.0, 1, 2])
    assert_close(gradient(f, a, b), [0.0, 1, 4])
    assert_close(gradient(f, a, b, argnum=1), [0, 0, 4 * np.log(2)])


def test_gradient_that_nobody_asks_for_is_not_computed():
    f = op("""
        op f(a: T[N], b: T[N]) -> y:
            y = a + b
        grad f saves b:
            a.grad = y.grad
            b.grad = y.grad * math.sin(b)
    """)

    def graph(argnum):
        loss = gl.grad(lambda a, b: gl.ops.sum(f(a, b)), argnums=argnum)
        return gl.jit(loss).lower(f32(1, 2), f32(3, 4)).text("graph")

    assert "sin(" not in graph(0)
    assert "sin(" in graph(1)


def test_rule_for_a_list_and_an_optional_tensor():
    f = op("""
        op f(xs: list[T[N]], bias: T[N] = None) -> y:
            parts = [2 * x for x in xs]
            y = sum(parts) + (0 if bias is None else bias)
        grad f:
            xs.grad = [(k + 1) * y.grad for k in range(len(parts))]
            if bias is not None:
                bias.grad = 7 * y.grad
    """)
    x = f32(1, 2)
    assert_same(np.array(gradient(f, [x, x])), np.float32([[1, 1], [2, 2]]))
    assert_same(gradient(f, [x, x], x, argnum=1), f32(7, 7))


@pytest.mark.parametrize(
    ("rule", "culprit", "advice"),
    [
        ("x.grad = y.grad * x", "x", "saves x"),
        ("x.grad = y.grad * t", "t", "saves t"),
        ("x.grad[i] = y.grad[i] * y[i]", "y", "saves y"),
        ("u = y.grad", "grad f", "zeros_like(x)"),
        ("x.grad = sum(y.grad)", "x.grad = sum(y.grad)", "f32[2]"),
        ("x.grad = [y.grad]", "x.grad = [y.grad]", "f32[2]"),
    ],
)
def test_bad_rule(rule, culprit, advice):
    source = f"op f(x: T[N]) -> y:\n  t = x * x\n  y = t\ngrad f:\n  {rule}"
    message = refusal(source, f32(1, 2), differentiate=True)
    assert underlined(message).removesuffix(":") == culprit
    assert advice in message


def with_rule(rule):
    return op(f"op f(x: T[N]) -> y:\n  y = x\ngrad f saves x:\n  {rule}")


@pytest.mark.parametrize(
    ("rule", "jacobian"),
    [
        ("x.grad = 2 * y.grad", 2 * np.eye(3)),
        ("x.grad = -y.grad / x + 0 * x", np.diag([-1, -0.5, -0.25])),
        ("x.grad = zeros_like(x)", np.zeros((3, 3))),
        ("x.grad = y.grad if x > 1 else 0", np.diag([0, 1, 1])),
        ("x.grad = where(x > 1, 0, y.grad)", np.diag([1, 0, 0])),
        ("x.grad = stop_gradient(y.grad) * exp(0 * x)", np.eye(3)),
        ("x.grad = cumsum(y.grad)", np.triu(np.ones((3, 3)))),
        ("x.grad[i] = y.grad[i + 1] ?? 0", np.eye(3, k=-1)),
    ],
)
@pytest.mark.parametrize("mode", [gl.jacfwd, gl.jacrev])
def test_both_modes_obey_a_linear_rule(rule, jacobian, mode):
    assert_close(mode(with_rule(rule))(np.array([1.0, 2, 4])), jacobian.astype(float))


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("x.grad = clip_by_value(y.grad, -0.5, 0.5)", f32(0.5, 0.5)),
        ("x.grad = y.grad * y.grad", f32(1, 1)),
        ("x.grad = y.grad + x", f32(2, 3)),
        ("x.grad = x", f32(1, 2)),
        ("x.grad = x / y.grad", f32(1, 2)),
        ("x.grad = y.grad if y.grad > 0 else 0", f32(1, 1)),
        ("x.grad[i in N] = max(y.grad[k] for k)", f32(1, 1)),
        ("x.grad = 1.0 * cast(y.grad, i32)", f32(1, 1)),
    ],
)
def test_forward_mode_refuses_a_rule_that_is_not_linear(rule, expected):
    f, x = with_rule(rule), f32(1, 2)
    assert_same(gradient(f, x), expected)
    with pytest.raises(gl.Error, match="forward mode cannot pass through `f`"):
        gl.jvp(f, (x,), (x,))
    assert_same(gl.jvp(lambda x: x + gl.ops.stop_gradient(f(x)), (x,), (x,))[1], x)


def test_under_vmap_a_rule_sees_one_item_at_a_time():
    f = op("""
        op f(x: T[N], w: T[N]) -> y:
            y = x * w
        grad f saves x, w:
            unit = y.grad / max(y.grad)
            x.grad = unit * w
            w.grad = unit * x
    """)
    x, w = np.float32([[1, 2], [3, 4]]), f32(1, 10)
    dx, dw = gl.vjp(gl.vmap(f, (0, None)), x, w)[1](np.float32([[1, 2], [40, 10]]))
    assert_same(dx, np.float32([[0.5, 10], [1, 2.5]]))
    assert_same(dw, f32(3.5, 3))


def test_a_rule_may_save_a_list():
    f = op("""
        op f(x: T[N]) -> y:
            twice = 2 * x
            parts = [twice * x, twice]
            y = parts[0]
        grad f saves parts:
            x.grad = 2 * parts[1] * y.grad
    """)
    gl.check_grads(f, (normal(3),), order=2)
