"""Statements that read themselves, or each other."""

import numpy as np
import pytest
from language.support import (
    assert_close,
    assert_same,
    f32,
    gradient,
    i32,
    normal,
    op,
    refusal,
    underlined,
)

import gradloom as gl


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize("length", [0, 1, 4])
@pytest.mark.parametrize("step", [1, -1])
def test_decay(length, step):
    f = op("""
        op f(a: T[B, L], x: T[B, L], step) -> h:
            h[b, t] = a[b, t] * (h[b, t - step] ?? 0) + x[b, t]
    """)
    a, x = normal(2, length), normal(2, length, seed=1)
    expected, h = np.zeros_like(x), 0
    for t in range(length)[::step]:
        expected[:, t] = h = a[:, t] * h + x[:, t]
    assert_close(f(a, x, step), expected)
    gl.check_grads(lambda a, x: f(a, x, step), (a, x), order=2)


def test_two_states():
    f = op("""
        op f(force: T[B, L], dt=0.1) -> position:
            speed[b, t] = (speed[b, t - 1] ?? 0) + dt * (force[b, t] - (position[b, t - 1] ?? 0))
            position[b, t] = (position[b, t - 1] ?? 0) + dt * speed[b, t]
    """)
    force = normal(2, 5)
    expected, speed, position = np.zeros_like(force), 0, 0
    for t in range(5):
        speed = speed + 0.1 * (force[:, t] - position)
        expected[:, t] = position = position + 0.1 * speed
    assert_close(f(force), expected)
    gl.check_grads(f, (force,), order=2)


GATES = """
    op logistic(x: T[...]) -> y:
        y = 1 / (1 + exp(-x))
    op squash(x: T[...]) -> y:
        y = 2 * logistic(2 * x) - 1
"""


def test_lstm():
    f = op(f"""{GATES}
    op f(x: T[L, 4, H], u: T[4, H, H]) -> h:
        z[t, g, j] = x[t, g, j] + sum((h[t - 1, k] ?? 0) * u[g, k, j] for k)
        c[t, j] = (
            logistic(z[t, 0, j]) * (c[t - 1, j] ?? 0) + logistic(z[t, 1, j]) * squash(z[t, 2, j])
        )
        h[t, j] = logistic(z[t, 3, j]) * squash(c[t, j])
    """)
    x, u = normal(3, 4, 2), normal(4, 2, 2)
    expected, h, c = [], np.zeros(2), np.zeros(2)
    for row in x:
        z = row + h @ u
        c = sigmoid(z[0]) * c + sigmoid(z[1]) * np.tanh(z[2])
        expected.append(h := sigmoid(z[3]) * np.tanh(c))
    assert_close(f(x, u), expected)
    gl.check_grads(f, (x, u))


def test_gru():
    f = op(f"""{GATES}
    op f(x: T[L, H], u: T[3, H, H], start: T[H]) -> h:
        last[t in L, j] = h[t - 1, j] ?? start[j]
        z[t, j] = logistic(x[t, j] + sum(last[t, k] * u[0, k, j] for k))
        r[t, j] = logistic(x[t, j] + sum(last[t, k] * u[1, k, j] for k))
        new[t, j] = squash(sum(r[t, k] * last[t, k] * u[2, k, j] for k))
        h[t, j] = z[t, j] * last[t, j] + (1 - z[t, j]) * new[t, j]
    """)
    x, u, start = normal(3, 2), normal(3, 2, 2), normal(2)
    expected, h = [], start
    for row in x:
        z, r = sigmoid(row + h @ u[0]), sigmoid(row + h @ u[1])
        expected.append(h := z * h + (1 - z) * np.tanh(r * h @ u[2]))
    assert_close(f(x, u, start), expected)
    gl.check_grads(f, (x, u, start), order=2)


def test_time_warping_steps_along_two_axes():
    f = op("""
        op f(a: T[M], b: T[N]) -> d:
            d[i, j] = (a[i] - b[j]) ** 2 + (
                0 if i == 0 and j == 0
                else min([d[i - 1, j] ?? inf, d[i, j - 1] ?? inf, d[i - 1, j - 1] ?? inf])
            )
    """)
    a, b = normal(3), normal(4)
    d = np.full((4, 5), np.inf)
    d[0, 0] = 0
    for i, j in np.ndindex(3, 4):
        d[i + 1, j + 1] = (a[i] - b[j]) ** 2 + min(d[i, j + 1], d[i + 1, j], d[i, j])
    assert_close(f(a, b), d[1:, 1:])
    gl.check_grads(f, (a, b), order=2)


@pytest.mark.parametrize(
    ("statement", "x", "expected"),
    [
        ("h[t] = (h[t - 1] ?? 0) + x[t]", i32(1, 2, 3), i32(1, 3, 6)),
        ("h[t] = (h[t - 1] ?? 0) / 2 + x[t]", i32(1, 2, 3), f32(1, 2.5, 4.25)),
        ("h[t] = (h[t - 1] ?? False) or x[t] > 1", i32(1, 2, 0), np.array([False, True, True])),
        ("h[t in 6] = 1 if t < 2 else h[t - 1] + h[t - 2]", i32(), i32(1, 1, 2, 3, 5, 8)),
        ("h[t in 3] = x[h[t - 1]] if t > 0 else 0", i32(2, 0, 1), i32(0, 2, 1)),
        ("h[t] = x[t] + (sum(x) if (h[t - 1] ?? 0) > 0 else 0)", f32(1, 2), f32(1, 5)),
    ],
)
def test_type_of_a_state(statement, x, expected):
    assert_same(op(f"op f(x: T[N]) -> h:\n  {statement}")(x), expected)


def test_scatter_between_the_statements_of_a_cycle():
    f = op("""
        op f(x: T[L, 4]) -> h:
            a[t, j] = x[t, j] + (h[t - 1, j // 2] ?? 0)
            pairs: T[L, 2]
            pairs[t, j // 2] += a[t, j]
            h[t in L, j in 2] = pairs[t, j]
    """)
    assert_same(f(np.ones((2, 4), np.float32)), np.float32([[2, 2], [6, 6]]))


@pytest.mark.parametrize(
    "value",
    [
        "h[t] + x[t]",
        "(h[t - 1] ?? 0) + (h[t + 1] ?? 0) + x[t]",
        "h[N - 1 - t] + x[t]",
        "sum(h[k] for k) + x[t]",
        "sum(h[k] for k if k <= t) + x[t]",
        "sum(h[k] for k if k != t) + x[t]",
        "sum(h[k] for k if k < t or x[k] > 0) + x[t]",
        "sum((h[k] if k < t else 0) * h[k] for k) + x[t]",
        "sum(h[t - k] ?? 0 for k in 2) + x[t]",
        "h[t // 2] + x[t]",
    ],
)
def test_cycle_that_does_not_step(value):
    message = refusal(f"op f(x: T[N]) -> h:\n  h[t] = {value}", f32(1, 2, 3))
    assert "h[" in underlined(message)
    assert "step" in message and "provably earlier" in message


@pytest.mark.parametrize(
    "body",
    [
        """
        w: T[L, 2]
        a[t, j] = tanh(x[t, j] + (w[t - 1, j // 2] ?? 0))
        w[t, j // 2] += a[t, j]
        """,
        """
        a[t, j] = x[t, j] + (w[t - 1, j // 2] ?? 0)
        w: T[L, 2]
        b = tanh(a)
        w[t, i] += b[t, 2 * i]
        if L > 1:
            w[t, i] += b[t, 2 * i + 1]
        """,
        """
        w: T[L, 2]
        w[t, i] += tanh(x[t, 2 * i] + (w[t - 1, i] ?? 0))
        w[t, i] += tanh(x[t, 2 * i + 1] + (w[t - 1, i] ?? 0))
        """,
    ],
    ids=["above", "in parts", "within"],
)
def test_sum_that_is_read_early(body):
    f = op(f"op f(x: T[L, 4]) -> w:{body}")
    x = normal(3, 4)
    expected, w = [], np.zeros(2)
    for row in x:
        expected.append(w := np.tanh(row + w.repeat(2)).reshape(2, 2).sum(1))
    assert_close(f(x), expected)
    gl.check_grads(f, (x,))


def test_sum_whose_positions_come_from_its_last_step():
    f = op("""
        op f(x: T[L, N]) -> w: T[L, 2]:
            w[t, 1 if (w[t - 1, 0] ?? 0) > x[t, n] else 0] += x[t, n]
    """)
    x = np.float64([[1, 2], [1, 5], [4, 2]])
    assert_close(f(x), np.float64([[3, 0], [5, 1], [0, 6]]))
    gl.check_grads(f, (x,), order=2)


def test_gradient_that_a_rule_sums_backwards():
    f = op("""
        op f(x: T[N]) -> y:
            y[t] = (y[t - 1] ?? 0) / 2 + x[t]

        grad f:
            x.grad[t] += (x.grad[t + 1] ?? 0) / 2
            x.grad[t] += y.grad[t]
    """)
    assert_same(gradient(f, f32(1, 2, 3)), f32(1.75, 1.5, 1))


def test_sum_that_is_read_below_holds_what_was_added_so_far():
    f = op("""
        op f(x: T[N]) -> w: T[N]:
            w[t] += x[t]
            w[t] += w[t - 1] ?? 0
    """)
    assert_same(f(f32(1, 2, 4)), f32(1, 3, 6))


def test_sum_that_does_not_step():
    source = "op f(x: T[N]) -> w: T[N]:\n  w[t // 2] += x[t] + (w[t - 1] ?? 0)"
    assert "not as a recurrence" in refusal(source, f32(1, 2, 3))


@pytest.mark.parametrize(
    ("lines", "line"),
    [
        (["u[t] = x[t] + (k[t - 1] ?? 0)", "k = tanh(u)"], 3),
        (["u[t] = x[t] + (u[t - 1] ?? 0) + (k[t - 1] ?? 0)", "k = tanh(u)"], 3),
        (["u = x + k", "k[t] = x[t]"], 3),
        (["u = x", "k = k + 1"], 3),
        (["u[t] = x[t] + (k[t - 1] ?? 0)", "k[t] += u[t]"], 3),
        (["if N > 1:", "  u[t] = x[t] + (k[t - 1] ?? 0)", "k[t] = u[t]"], 4),
        (["u[t] = x[t] + (k[t - 1] ?? 0)", "if N > 1:", "  k[t] = u[t]"], 4),
    ],
)
def test_what_cannot_be_read_early(lines, line):
    message = refusal("\n  ".join(["op f(x: T[N]) -> u:", *lines]), f32(1, 2, 3))
    assert f"`k` is read before line {line} has assigned it" in message
    assert "`k[t, i] = ...`" in message and underlined(message) == "k"


def test_early_read_of_a_name_that_the_library_has_too():
    source = "op f(x: T[N]) -> u:\n  u[t] = x[t] + (step[t - 1] ?? 0)\n"
    assert "cannot subscript" in refusal(source, f32(1, 2))
    assert "`step` is read before line 3" in refusal(source + "  step = tanh(u)", f32(1, 2))


def test_copy_of_a_whole_tensor_can_be_read_early():
    f = op("""
        op f(x: T[L, N]) -> u:
            u[t, i] = x[t, i] + (slope[t - 1, i] ?? 0)
            k = -2 * u
            slope[t in L, i in N] = k[t, i]
    """)
    assert_same(f(np.ones((3, 1), np.float32)), np.float32([[1], [-1], [3]]))


def definite(n, seed=0):
    root = np.random.default_rng(seed).standard_normal((n, n))
    return root @ root.T / n + np.eye(n)


def lu_in_one(a):
    a = a.copy()
    for k in range(len(a)):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a


def cheapest_splits(a):
    cost = np.zeros_like(a)
    for j in range(len(a)):
        for i in reversed(range(j)):
            cost[i, j] = a[i, j] + min(cost[i, k] + cost[k + 1, j] for k in range(i, j))
    return cost


def filtered(a):
    lags = np.subtract.outer(range(len(a)), range(len(a))) - 1
    return np.linalg.solve(np.eye(len(a)) - np.tril(a[1, lags], -1) / 4, a[0])


def by_elements(step):
    def reference(a):
        y = []
        for i in range(len(a)):
            y.append(step(a, y, i))
        return np.array(y)

    return reference


EARLIER = {
    "forward substitution": (
        "y[i] = (a[0, i] - sum(a[i, j] * y[j] for j if j < i)) / a[i, i]",
        lambda a: np.linalg.solve(np.tril(a), a[0]),
    ),
    "back substitution": (
        "y[i] = (a[0, i] - sum(a[i, j] * (y[j] if j > i else 0) for j)) / a[i, i]",
        lambda a: np.linalg.solve(np.triu(a), a[0]),
    ),
    "filter": ("y[i] = a[0, i] + sum(a[1, k] * (y[i - 1 - k] ?? 0) for k) / 4", filtered),
    "Cholesky": (
        """y[i, j] = (
            sqrt(a[i, i] - sum(y[i, k] ** 2 for k if k < i)) if i == j
            else (a[i, j] - sum(y[i, k] * y[j, k] for k if k < j)) / y[j, j] if j < i
            else 0
        )""",
        np.linalg.cholesky,
    ),
    "Cholesky with its diagonal apart": (
        """d[i] = sqrt(a[i, i] - sum(y[i, k] ** 2 for k if k < i))
        y[i, j] = (
            (a[i, j] - sum(y[i, k] * y[j, k] for k if k < j)) / d[j] if j < i
            else d[i] if i == j else 0
        )""",
        np.linalg.cholesky,
    ),
    "LU": (
        """y[i, j] = (
            (a[i, j] - sum(y[i, k] * y[k, j] for k if k < min([i, j]))) / (y[j, j] if j < i else 1)
        )""",
        lu_in_one,
    ),
    "LU, by rows of one and columns of the other": (
        """u[i, j] = a[i, j] - sum(l[i, k] * u[k, j] for k if k < i) if i <= j else 0
        l[i, j] = (a[i, j] - sum(l[i, k] * u[k, j] for k if k < j)) / u[j, j] if j < i else 0
        y = l + u""",
        lu_in_one,
    ),
    "intervals": (
        "y[i, j] = a[i, j] + min(y[i, k] + y[k + 1, j] for k in N if i <= k < j) if i < j else 0",
        cheapest_splits,
    ),
    "heap": (
        "y[i] = a[0, i] * (y[(i - 1) // 2] + sin(y[0]) if i > 0 else 1)",
        by_elements(lambda a, y, i: a[0, i] * (y[(i - 1) // 2] + np.sin(y[0]) if i else 1)),
    ),
    "lag from data": (
        "y[i] = a[0, i] * (y[i - 1 - cast(a[1, i] * 99, i32) % 3] ?? 1)",
        by_elements(
            lambda a, y, i: a[0, i] * (y[j] if (j := i - 1 - int(a[1, i] * 99) % 3) >= 0 else 1)
        ),
    ),
}


def reading_earlier(name):
    statements, reference = EARLIER[name]
    return op(f"op f(a: T[N, N]) -> y:\n        {statements}"), reference


@pytest.mark.parametrize("name", EARLIER)
def test_reads_that_are_provably_earlier(name):
    f, reference = reading_earlier(name)
    a = definite(19)
    assert_close(f(a), reference(a))


@pytest.mark.parametrize(
    ("name", "n"), [("filter", 5), ("LU", 5), ("heap", 140), ("lag from data", 140)]
)
def test_gradients_of_reads_that_are_provably_earlier(name, n):
    """The long ones would be cheaper as scatters, which cannot step."""
    gl.check_grads(reading_earlier(name)[0], (definite(n),))
