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
