"""Tensors of more than 2^31 elements. Inputs are mostly untouched zeros, which take no memory."""

import os

import numpy as np
import pytest

import gradloom as gl

long = pytest.mark.skipif(not os.environ.get("GRADLOOM_LONG_TESTS"), reason="takes up to 9 GB")

SIDE = 46341
SIZE = SIDE * SIDE
PLACES = [2**31 + 1, SIZE - 2]

OPS = gl.loads("""
op last(x: T[M, N]) -> y:
    y = x[M - 1, N - 2]

op first_largest(x: T[N]) -> y: i64[]:
    y = argmax(x[n] for n)
""")


def marked(dtype):
    x = np.zeros(SIZE, dtype)
    x[PLACES] = 1
    return x


def test_the_far_end_is_read():
    x = marked(bool)
    assert OPS.last(x.reshape(SIDE, SIDE))
    assert gl.ops.gather(x, np.array([1, *PLACES, SIZE - 1])).tolist() == [0, 1, 1, 0]


@long
@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_reductions(dtype):
    x = marked(dtype)
    assert gl.ops.sum(x) == 2
    assert np.flatnonzero(gl.ops.sum(x.reshape(SIDE, SIDE), 1)).tolist() == [SIDE - 1]


@long
@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_argmax(dtype):
    assert OPS.first_largest(marked(dtype)) == PLACES[0]
    with pytest.raises(gl.Error, match=f"i32, which cannot hold its value {PLACES[0]}"):
        gl.ops.arg_max(marked(dtype))


@long
def test_counting():
    assert gl.jit(lambda x: gl.ops.sum(gl.ops.cast(~x, "int64")))(marked(bool)) == SIZE - 2


@long
def test_elementwise():
    assert np.flatnonzero(gl.jit(lambda x: x > 0.5)(marked(np.float32))).tolist() == PLACES


@long
def test_transpose():
    y = gl.jit(lambda x: x.T)(marked(bool).reshape(SIDE, SIDE))
    assert np.flatnonzero(y).tolist() == [place % SIDE * SIDE + place // SIDE for place in PLACES]


@long
def test_scatter():
    gradient = gl.jit(gl.grad(lambda x, ids: gl.ops.sum(gl.ops.gather(x, ids))))
    dx = gradient(marked(np.float32), np.array(PLACES))
    assert np.flatnonzero(dx).tolist() == PLACES
