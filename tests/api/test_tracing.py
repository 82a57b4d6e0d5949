"""Traced operators and slices, against NumPy's."""

import copy
import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradloom as gl

ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod"]
COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]
CUBE = np.arange(60, dtype=np.float32).reshape(3, 4, 5)


def assert_traces_like_numpy(fn, *args):
    for got, want in zip(gl.jit(fn)(*args), fn(*args), strict=True):
        assert got.shape == want.shape and got.dtype.kind == want.dtype.kind
        assert_allclose(got, want, rtol=1e-6)


@pytest.mark.parametrize("name", ARITHMETIC + COMPARISONS)
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_binary_operators(name, dtype):
    op, a, b = getattr(operator, name), np.array([[-7], [2]], dtype), np.array([2, -3, 5], dtype)

    def every_pairing(x, y, two):
        return op(x, y), op(x, 2), op(2, x), op(x, two), op(a, y), op(x, b), op(b[0], y)

    assert_traces_like_numpy(every_pairing, a, b, 2)


def test_powers_and_unary_operators():
    x = np.float32([0.5, 2, 3])
    assert_traces_like_numpy(lambda t: [t**2, t**-1, t**0.3, 2**t, x**t, -t, +t, abs(1 - t)], x)


def test_logical_operators():
    a, b = np.array([[True], [False]]), np.array([True, False])
    assert_traces_like_numpy(
        lambda x, y: [x & y, x | y, x ^ y, ~x, a & y, a | y, a ^ y, True & y], a, b
    )


def test_matrix_products():
    m, v = CUBE[0], CUBE[0, 0]
    assert_traces_like_numpy(
        lambda c, a, b: [c @ a.T, a @ b, b @ a.T, b @ b, m @ b, a @ v], CUBE, m, v
    )


def test_slices():
    s = np.s_
    keys = [
        s[1],
        s[-1, 2, -5],
        s[::-1],
        s[..., ::-2],
        s[1:, None, :-1, 3],
        s[None, ..., None],
        s[()],
    ]
    keys += [s[2:1], s[-99:99], s[:, 3:0:-2], s[np.int64(1), ..., np.int32(2) :], s[5:, 0]]
    assert_traces_like_numpy(lambda x: [*(x[key] for key in keys), x.T, *x], CUBE)


def test_gradient_of_overlapping_slices():
    gradient = gl.grad(lambda x: gl.ops.sum(x[::-2]) + 10 * gl.ops.sum(x[1:3]) + 100 * x[0])
    assert_array_equal(gradient(np.zeros(5, np.float32)), [101, 10, 11, 0, 1])


def test_attributes():
    def describe(x):
        return x.shape, x.dtype, x.ndim, x.size, len(x), np.shape(x), hasattr(x, "nothing")

    seen = []
    gl.jit(lambda x: seen.extend([describe(copy.deepcopy(x)), f"{x}"])).lower(CUBE)
    assert seen == [describe(CUBE), "<traced float32[3, 4, 5]>"]


def test_a_negative_power_of_python_ints_is_never_a_silent_zero():
    power = gl.jit(lambda n: 2**n)
    assert power(3) == 8
    with pytest.raises(gl.Error, match="negative power -1"):
        power(-1)
    np.testing.assert_array_equal(gl.jit(lambda x: x**-1)(np.array([2, 4], np.int32)), [0.5, 0.25])
