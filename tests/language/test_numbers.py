"""Promotion, weak values, division, casts, and the conversion of arguments."""

import numpy as np
import pytest
from language.support import assert_same, f32, i32, op, refusal

import gradloom as gl

INF, NAN = np.inf, np.nan


@pytest.mark.parametrize(
    ("expression", "dtype"),
    [
        ("i[n] + s[n]", "float32"),
        ("l[n] + s[n]", "float32"),
        ("s[n] + d[n]", "float64"),
        ("i[n] + l[n]", "int64"),
        ("b[n] + b[n]", "int32"),
        ("s[n] * 0.1 + n + scale", "float32"),
        ("i[n] + n + N", "int32"),
        ("i[n] * 0.5", "float32"),
        ("l[n] * scale", "float32"),
        ("i[n] / i[n]", "float32"),
        ("i[n] ** 2", "int32"),
        ("s[n] * named[n]", "float32"),
        ("s[n] * exp(scale)", "float32"),
        ("d[n] * named[n]", "float64"),
        ("named[n]", "float32"),
        ("n", "int32"),
    ],
)
def test_type_of_a_result(expression, dtype):
    f = op(f"""
        op f(b: bool[N], i: i32[N], l: i64[N], s: f32[N], d: f64[N], scale=0.5) -> y:
            named[n in N] = exp(n / 3)
            y[n in N] = {expression}
    """)
    specs = [gl.Spec((2,), name) for name in ("bool", "int32", "int64", "float32", "float64")]
    assert f(*(np.ones(spec.shape, spec.dtype) for spec in specs)).dtype == dtype


def test_arithmetic_without_tensors_has_64_bits():
    f = op("""
        op f(x: T[N]) -> y:
            small[n in N] = (n + 1e10 + 1) - 1e10
            large[n in N] = (n + 2 ** 40) // 2 ** 39
            y[n] = x[n] + small[n] + large[n]
    """)
    assert_same(f(f32(0, 0)), f32(3, 4))


def test_literal_is_not_rounded_to_f32_beside_f64():
    f = op("op f(x: T[N]) -> y:\n  tenth = 0.1\n  y = x * tenth")
    assert_same(f(np.ones(1)), np.array([0.1]))


DIVIDE = "op f(a: T[N], b: T[N]) -> q, r:\n  q = a // b\n  r = a % b"


def test_integer_division_rounds_down_and_never_traps():
    q, r = op(DIVIDE)(i32(7, -7, 7, 7, -(2**31)), i32(2, 2, -2, 0, -1))
    assert_same(q, i32(3, -4, -4, 0, -(2**31)))
    assert_same(r, i32(1, 1, -1, 0, 0))


def test_float_division_rounds_down():
    q, r = op(DIVIDE)(f32(7.5, -7.5, 7.5), f32(2, 2, -2))
    assert_same(q, f32(3, -4, -4))
    assert_same(r, f32(1.5, 0.5, -0.5))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("7 / 2", 3.5),
        ("-7 // 2", -4),
        ("7 % -2", -1),
        ("7 // 0 + 7 % 0", 0),
        ("1 / 0", INF),
        ("inf - inf", NAN),
        ("2 ** -1", 0.5),
        ("2 ** 63", -(2.0**63)),
        ("max(1, nan)", NAN),
        ("min(nan, 1)", NAN),
        ("int(-2.9) + int(nan)", -2),
        ("int(1e300) // 2 ** 62", 1),
    ],
)
def test_compile_time_arithmetic(expression, expected):
    f = op(f"op f() -> y:\n  y = cast({expression}, f64)")
    assert_same(f(), np.array(expected, np.float64))


def test_integers_wrap_and_casts_saturate():
    f = op("op f(i: i32[N], x: f32[M]) -> a, b:\n  a = i + 1\n  b = cast(x, i32)")
    a, b = f(i32(2**31 - 1), f32(1e20, -INF, NAN, -2.9))
    assert_same(a, i32(-(2**31)))
    assert_same(b, i32(2**31 - 1, -(2**31), 0, -2))


@pytest.mark.parametrize("length", [1, 9])
def test_a_cast_of_a_known_i64_rounds_once(length):
    start = 2**60 + 2**36 + 1  # as an f64, it is halfway between two f32s
    f = op(f"op f() -> y:\n  y[i in {length}] = cast(i + {start}, f32)")
    assert_same(f(), (start + np.arange(length)).astype(np.float32))


def test_max_and_min_pass_nan_on_from_any_place():
    f = op("""
        op f(x: T[M, N]) -> a, b:
            a[i] = max(x[i, j] for j)
            b[i] = min(x[i, j] for j)
    """)
    assert np.isnan(f(np.where(np.eye(19), np.float32(NAN), np.float32(1)))).all()


def test_argument_is_converted_where_nothing_is_lost():
    source = "op f(k: i32[N], x: f32[N]) -> y:\n  y = k + x"
    assert_same(op(source)(np.array([1, 2]), np.array([3, 4])), f32(4, 6))
    assert "`k` must be i32, which cannot hold its value 4294967296" in refusal(
        source, np.array([2**32]), f32(1)
    )
    assert "cannot hold its value 16777217" in refusal(source, i32(1), i32(2**24 + 1))
    assert 'cast(k, "int32")' in refusal(source, f32(1), f32(1))
    assert 'cast(x, "float32")' in refusal(source, i32(1), np.array([0.1]))


@pytest.mark.parametrize(
    "power", ["2 ** -i", "2 ** (i - 2)", "(i + 1) ** -1", "(i + 1) ** -i", "(-2) ** (1 - i)"]
)
def test_a_negative_power_of_an_integer_is_a_fraction(power):
    f = op(f"op f() -> y: f64[4]:\n  y[i] = {power}")
    np.testing.assert_allclose(f(), [eval(power, {"i": i}) for i in range(4)], rtol=1e-15)


def test_an_integer_tensor_to_a_negative_number():
    assert_same(op("op f(x: T[N]) -> y:\n  y = x ** -1")(i32(1, 2, 4)), f32(1, 0.5, 0.25))


@pytest.mark.parametrize("power", ["2 ** i", "2 ** (i * i)", "2 ** (i - 1) if i > 0 else 0"])
def test_a_power_that_is_never_negative_stays_an_integer(power):
    expected = i32(*(eval(power, {"i": i}) for i in range(4)))
    assert_same(op(f"op f() -> y:\n  y[i in 4] = {power}")(), expected)


@pytest.mark.parametrize(
    "lines",
    ["y[i in 3] = 2 ** (-i * i)", "e[i in 3] = -2 * i\n  y = 2 ** e", "y = 2 ** n"],
)
def test_a_negative_power_that_shows_only_at_run_time_is_refused(lines):
    message = refusal(f"op f(n: T[]) -> y:\n  {lines}", -4)
    assert "an integer is raised to the negative power" in message and "2.0 ** n" in message
