"""What Loom means where a size varies."""

import re

import numpy as np
import pytest

import gradloom as gl

N = gl.Dim("n", max=50)


def lowered(body, n=N):
    source = "op f(x: T[N]) -> y:\n" + "".join(f"    {line}\n" for line in body.split("; "))
    return gl.loads(source).f.lower(gl.Spec((n,), "float64"))


def ramp(n):
    return np.arange(1.0, n + 1)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y[i] = sum(x[j] for j in N if j <= i) / N + 0 * x[i]", lambda x: x.cumsum() / len(x)),
        ("y[i in N] = x[N - 1 - i] + x[(i + 1) % N]", lambda x: x[::-1] + np.roll(x, -1)),
        ("y[i in N] = x[minimum(i + 2, N - 1)]", lambda x: np.minimum(x + 2, len(x))),
        ("y[i in min(N, 4)] = x[i]", lambda x: x[:4]),
        ("y[i in N * N] = x[i // N] - x[i % N]", lambda x: np.subtract.outer(x, x).ravel()),
        ("y[i in (N + 2) // 3] = x[3 * i]", lambda x: x[::3]),
        ("y = x * (float(N) ** 0.5 + 2 ** -N)", lambda x: x * (len(x) ** 0.5 + 2.0 ** -len(x))),
        ("y = x[1] if N > 1 else -x[0]", lambda x: x[1] if len(x) > 1 else -x[0]),
        (
            "is_odd = N % 2 == 1; y = x if is_odd or N > 9 else -x",
            lambda x: x * (-1) ** (len(x) == 2),
        ),
        ("y[i in N] = 0.5 * (y[i - 1] ?? 2) + x[i]", lambda x: 2 * x - 2 + 4 * 0.5**x),
        ("y = x * max(float(N / 4), 1)", lambda x: x * max(len(x) / 4, 1)),
        ("y = x * is_number(1 / N) - is_fixed([1 / N])", lambda x: x),
        ("y = -x if (N > 2) is True else x", lambda x: x * (-1) ** (len(x) > 2)),
        ('y = -x if N / 4 in [None, "all", 0.5] else x', lambda x: x * (-1) ** (len(x) == 2)),
        ("y[i in 2 * N] = x[i * N // (2 * N)]", lambda x: x.repeat(2)),
        (
            "y = sum(reshape(pad(x, [[0, -N % 4]]), [-1, 4]), 1)",
            lambda x: np.add.reduceat(x, range(0, len(x), 4)),
        ),
        ("y: T[2]; y[i % 2] += x[i]", lambda x: [x[::2].sum(), x[1::2].sum()]),
    ],
)
def test_sizes_in_ranges_subscripts_and_numbers(body, expected):
    low = lowered(body)
    assert "require" not in low.text("graph") and "check" not in low.text("graph")
    f = low.compile()
    for n in (1, 2, 19, 50):
        np.testing.assert_allclose(f(ramp(n)), expected(ramp(n)), rtol=1e-12)


@pytest.mark.parametrize(
    ("body", "good", "bad", "message"),
    [
        ('require N % 4 == 0, "{N} is no multiple of 4"; y = x', 8, 6, "f: n is no multiple of 4"),
        ('require N in [2, 3] and N, "{[][0]}"; y = x', 3, 4, "`N in [2, 3] and N` does not hold"),
        ("y[i in N - 3] = x[i + 3]", 3, 2, "the size n - 3 cannot be negative"),
        ("y: T[7]; y = x", 7, 8, "`y` is declared with the shape [7], but this gives it [n]"),
        ('half = N / 2; require half > 1, "too few"; y = x', 3, 2, "f: too few"),
        ("y = x[5]", 6, 5, "index 5 is out of range for axis 0 of `x`"),
        ("y = sum(x, 0) * (N // (N - 1))", 2, 1, "cannot divide n by the size n - 1"),
    ],
)
def test_calls_that_are_refused(body, good, bad, message):
    f = lowered(body).compile()
    np.testing.assert_array_equal(f(ramp(good)), lowered(body, good).compile()(ramp(good)))
    with pytest.raises(gl.Error, match=re.escape(message)):
        f(ramp(bad))


def test_a_require_proves_subscripts_and_counts_only_in_a_side_that_is_taken():
    ops = gl.loads("""
op third(x: T[N]) -> y:
    require N > 2, "too short"
    y = x[2]

op f(x: T[N]) -> y:
    y = third(x) if N > 5 else x[0]
""")
    assert "check" not in ops.third.lower(gl.Spec((N,))).text("graph")
    f = ops.f.lower(gl.Spec((N,), "float64")).compile()
    assert [f(ramp(n)) for n in (1, 5, 6)] == [1, 1, 3]


def test_a_number_from_sizes_is_an_attribute_and_needs_no_saving():
    ops = gl.loads("""
op scaled(x: T[N], by) -> y:
    share = 1 / N
    y = x * by * share

grad scaled:
    x.grad = y.grad * by * share

op f(x: T[N]) -> y:
    y = sum(leaky_relu(-scaled(x, N ** 0.5), 1 / N))
""")
    f = gl.jit(gl.grad(ops.f)).lower(gl.Spec((N,), "float64")).compile()
    for n in (1, 9, 50):
        np.testing.assert_allclose(f(ramp(n)), np.full(n, -(n**-1.5)), rtol=1e-12)


def test_a_scale_from_sizes_costs_no_stage():
    graphs = [lowered("y = softmax(x * N ** -0.5)", n).text("graph") for n in (N, 50)]
    assert graphs[0].count(" = ") == graphs[1].count(" = ")


def test_a_rule_may_spell_a_size_otherwise_and_counts_only_in_a_side_that_is_taken():
    ops = gl.loads("""
op pairs(x: T[N]) -> y:
    require N % 2 == 0, "odd"
    y[i in N // 2] = x[2 * i] + x[2 * i + 1]

grad pairs:
    dx[i in N // 2 * 2] = y.grad[i // 2]
    x.grad = dx

op even(x: T[N]) -> y:
    y = sum(pairs(x))

op f(x: T[N]) -> y:
    y = even(x) if N % 2 == 0 else 3 * sum(x)
""")
    spec = gl.Spec((N,), "float64")
    assert gl.jit(gl.grad(ops.even)).lower(spec).text("graph").count("require") == 1
    f = gl.jit(gl.grad(ops.f)).lower(spec).compile()
    assert [f(ramp(n)).tolist() for n in (2, 3)] == [[1, 1], [3, 3, 3]]


@pytest.mark.parametrize(
    "body",
    [
        "if N > 3:;     y = x; else:;     y = -x",
        "y = sum([x[k] for k in range(N)])",
        "y = x * len([k for k in [1, 2] if k < N])",
        "y = x * [1, 2][N % 2]",
        "y = x * len([0] * N)",
        "y = x if N > 3 else sum(x)",
        "y[i in int(N / 2)] = x[i]",
        "a[i] = cast(x[i], i32) + ((a[i - 1] ?? 1) if N == 1 else (y[i - 1] ?? 0)); "
        "y[i] = cast(x[i], i64) + a[i]",
        "half = N / 2; y[i in half] = x[i]",
        "scale = N ** -0.5; if scale > 0.3:;     y = x; else:;     y = -x",
        "y = sum(x, 0, keep_dims=N > 3)",
    ],
)
def test_what_needs_a_fixed_size_names_the_dim(body):
    with pytest.raises(gl.Error, match="`n` may be anything from 1 to 50"):
        lowered(body)


def test_a_subscript_that_is_outside_at_every_size_does_not_compile():
    with pytest.raises(gl.Error, match="the subscript, from 1 to n, may be outside"):
        lowered("y[i in N] = x[i + 1]")
