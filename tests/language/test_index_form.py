"""Indices, reductions, reads outside a tensor, lookups and scatters."""

import numpy as np
import pytest
from language.support import assert_close, assert_same, f32, gradient, i32, normal, op, refusal

import gradloom as gl


def test_layer_norm():
    f = op("""
        op f(x: T[*B, N], gain: T[N], bias: T[N], eps=1e-5) -> y:
            mu[*b] = sum(x[*b, n] for n) / N
            var[*b] = sum((x[*b, n] - mu[*b]) ** 2 for n) / N
            y[*b, n] = (x[*b, n] - mu[*b]) * rsqrt(var[*b] + eps) * gain[n] + bias[n]
    """)
    gain, bias = normal(5, seed=1), normal(5, seed=2)
    for x in normal(5), normal(2, 3, 5):
        centred = x - x.mean(-1, keepdims=True)
        expected = centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain + bias
        assert_close(f(x, gain, bias), expected)
    gl.check_grads(f, (normal(2, 5), gain, bias), order=2)


def test_classifier_mixes_both_forms():
    f = op("""
        op f(x: f32[B, I], w: f32[I, O], label: i32[B]) -> loss, logits:
            logits = x @ w
            logp = log_softmax(logits)
            loss = -sum(logp[b, label[b]] for b) / B
    """)
    x, w, label = np.float32(normal(3, 4)), np.float32(normal(4, 5)), np.array([4, 0, 4])
    loss, logits = f(x, w, label)
    scores = np.float64(x) @ w
    losses = [np.log(np.exp(row).sum()) - row[k] for row, k in zip(scores, label)]
    np.testing.assert_allclose(logits, scores, atol=1e-6)
    np.testing.assert_allclose(loss, np.mean(losses), rtol=1e-6)
    gl.check_grads(f, (x, w, label), order=2)


DEPTHWISE = """
    def same_padding(size, taps, stride):
        out = (size + stride - 1) // stride
        return out, max((out - 1) * stride + taps - size, 0) // 2

    op f(x: T[B, L, C], filter: T[K, C], stride=1) -> y:
        require stride > 0, "stride must be positive, got {stride}"
        OL, left = same_padding(L, K, stride)
        y[b, t in OL, c] = sum((x[b, t * stride + k - left, c] ?? 0) * filter[k, c] for k)
"""


def test_window_with_uneven_padding():
    f, x, w = op(DEPTHWISE), f32(1, 2, 3, 4).reshape(1, 4, 1), f32(1, 10, 100).reshape(3, 1)
    y, pull = gl.vjp(lambda x, w: f(x, w, 2), x, w)
    dx, dw = pull(np.ones_like(y))
    assert_same(y.ravel(), f32(321, 43))
    assert_same(dx.ravel(), f32(1, 10, 101, 10))
    assert_same(dw.ravel(), f32(4, 6, 3))
    gl.check_grads(lambda x, w: f(x, w, 2), (normal(2, 5, 3), normal(3, 3)), order=2)
    assert "f: stride must be positive, got 0" in refusal(DEPTHWISE, x, w, 0)


def test_filter_leaves_borders_out_of_an_average():
    f = op("""
        op f(x: T[N]) -> y:
            count[i in N] = sum(1 for k in 3 if 0 <= i + k - 1 < N)
            y[i] = sum(x[i + k - 1] for k in 3 if 0 <= i + k - 1 < N) / count[i]
    """)
    x = np.array([3.0, 6, 9])
    assert_close(f(x), [4.5, 6, 7.5])
    assert_close(gradient(f, x), [5 / 6, 4 / 3, 5 / 6])


REDUCTIONS = """
    op f(x: T[N]) -> a, b, c, d, e, g, h, k:
        a = sum(x[i] for i)
        b = prod(x[i] for i)
        c = max(x[i] for i)
        d = min(x[i] for i)
        e = any(x[i] > 2 for i)
        g = all(x[i] > 2 for i)
        h = argmax(x[i] for i)
        k = argmin(x[i] for i)
"""


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (f32(1, 3, 3, 1), [8, 9, 3, 1, True, False, 1, 0]),
        (f32(), [0, 1, -np.inf, np.inf, False, True, 0, 0]),
        (f32(5), [5, 5, 5, 5, True, True, 0, 0]),
        (f32(3, np.nan, 4), [np.nan, np.nan, np.nan, np.nan, True, False, 1, 1]),
        (i32(), [0, 1, -(2**31), 2**31 - 1, False, True, 0, 0]),
    ],
)
def test_reductions(x, expected):
    assert_same(np.float64([y.item() for y in op(REDUCTIONS)(x)]), np.float64(expected))


def test_gradients_of_ties_zeros_and_repeated_subscripts():
    largest = op("op f(x: T[N]) -> y:\n  y = max(x[i] for i)")
    product = op("op f(x: T[N]) -> y:\n  y = prod(x[i] for i)")
    diagonal = op("op f(x: T[N, N]) -> y:\n  y[i] = x[i, i]")
    assert_same(gradient(largest, f32(1, 3, 3)), f32(0, 1, 0))
    assert_same(gradient(product, f32(2, 0, 3)), f32(0, 6, 0))
    assert_same(gradient(diagonal, normal(3, 3)), np.eye(3))


def test_negative_subscript_never_wraps():
    f = op("op f(x: T[N]) -> y:\n  y[i] = (x[i - 1] ?? (x[i] * 10)) + (x[-1] ?? 100)")
    assert_same(f(f32(1, 2, 3)), f32(110, 101, 102))


def test_inner_index_hides_an_outer_one():
    f = op("op f(x: T[N]) -> y:\n  y[i] = x[i] * sum(x[i] for i) + i")
    assert_same(f(f32(1, 2, 3)), f32(6, 13, 20))


def test_branch_that_is_dropped_at_compile_time_gives_no_range():
    f = op("op f(a: T[M], b: T[N], k) -> y:\n  y[i] = a[i] if k else b[i]")
    assert_same(f(f32(1), f32(2, 3), 0), f32(2, 3))


EMBED = "op f(table: T[V, D], ids: i32[*B]) -> y:\n  y[*b, d] = table[ids[*b], d]"


def test_lookup():
    f, table, ids = op(EMBED), normal(3, 2), i32(2, 0, 2, 2)
    assert_same(f(table, ids.reshape(2, 2)), table[ids.reshape(2, 2)])
    _, pull = gl.vjp(f, f32(10, 20, 30)[:, None], ids)
    assert_same(pull(f32(1, 2, 4, 8)[:, None])[0].ravel(), f32(2, 0, 13))
    gl.check_grads(f, (table, ids), order=2)


@pytest.mark.parametrize("index", [3, -1])
def test_lookup_is_checked(index):
    message = refusal(EMBED, normal(3, 2), i32(0, index))
    assert f"f: index {index} is out of range" in message
    assert "size is 3" in message


SEGMENTS = """
    op f(x: T[N, D], ids: i32[N], count) -> y: T[count, D]:
        y[ids[n], d] += x[n, d]
"""


def test_scatter_adds_up_repeated_positions():
    f, x, ids = op(SEGMENTS), normal(5, 2), i32(3, 0, 3, 1, 3)
    expected = np.zeros((4, 2))
    for row, k in zip(x, ids):
        expected[k] += row
    assert_close(f(x, ids, 4), expected)
    gl.check_grads(lambda x: f(x, ids, 4), (x,), order=2)
    assert "index 3 is out of range" in refusal(SEGMENTS, x, ids, 3)


def test_scatter_with_a_computed_shape_a_filter_and_two_statements():
    f = op("""
        op f(x: T[N], ids: i32[N]) -> y:
            size = N - 1
            y: T[size]
            y[ids[n]] += x[n] if 0 <= ids[n] < size
            y[n // 2] += 100 * x[n]
    """)
    assert_same(f(f32(1, 2, 3, 4), i32(2, -1, 3, 2)), f32(300, 700, 5))


def on_elements(header, statement):
    return f"op g({header}) -> y:\n  {statement}\nop f(x: T[M, N]) -> y:\n  y[i, j] = g(x[i, j])"


@pytest.mark.parametrize(
    ("header", "statement", "reason"),
    [
        ("x: T[N]", "y[n] = x[n] / N", "depends on the shape"),
        ("x: T[...]", "y = x * x.ndim", "depends on the shape"),
        ("x: T[...]", "y = x if prod(x.shape) < 5 else -x", "depends on the shape"),
        ("x: T[N]", "y[n] = x[n] * n", "is not elementwise"),
        ("x: T[M, N @ 0]", "y = x", "is not elementwise"),
    ],
)
def test_an_op_on_elements_cannot_see_the_callers_indices(header, statement, reason):
    assert reason in refusal(on_elements(header, statement), normal(3, 3))


def test_an_op_on_elements_may_use_its_size_as_a_range():
    x = normal(2, 3)
    assert_close(
        op(on_elements("x: T[N], a: T[] = 2", "y[n in N] = a * exp(x[n])"))(x), 2 * np.exp(x)
    )


def test_a_power_of_a_pack_goes_entry_by_entry():
    f = op("op f(x: T[*S]) -> y:\n  y[*i in S] = sum(i ** 2)")
    assert f(normal(2, 3)).tolist() == [[0, 1, 4], [1, 2, 5]]
