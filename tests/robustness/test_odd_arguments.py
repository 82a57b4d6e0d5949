"""Whatever is passed, and wherever, a call either works or raises a `gl.Error`."""

import functools
from contextlib import suppress

import numpy as np
import pytest

import gradloom as gl

X = np.ones(3, np.float32)


class Boastful(np.ndarray):
    shape = (10**9,)


class Pair(list):
    def __init__(self, first, second):
        super().__init__([first, second])


def nested(depth):
    return functools.reduce(lambda tree, _: [tree], range(depth), 1.0)


def cyclic():
    tree = {}
    tree["self"] = tree
    return tree


TAKEN = {
    "unmasked": np.ma.array(X),
    "subclass": X.view(Boastful),
    "0-d": np.array(1.0),
    "float16": X.astype(np.float16),
    "rank 64": np.ones((2,) * 3 + (1,) * 61),
    "empty": np.ones((0, 2**40)),
    "buffer": memoryview(X),
}
REFUSED = {
    "masked": np.ma.masked_equal(X, 1),
    "object": X.astype(object),
    "str": np.array(["a"]),
    "complex": X * 1j,
    "long double": X.astype(np.clongdouble),
    "dates": np.array([1], "M8[s]"),
    "records": np.zeros(2, "f4,f4"),
    "huge int": 10**5000,
    "huge int in a list": [10**5000],
    "cycle": cyclic(),
    "deep": nested(101),
    "very deep": nested(100_000),
    "class": np.ndarray,
}
AS_DATA = [
    gl.ops.abs,
    gl.jit(abs),
    lambda value: gl.vjp(gl.ops.abs, value)[0],
    lambda value: gl.jit(lambda one: one * value)(1.0),
    lambda value: gl.jit(lambda: value)(),
]
AS_SETTINGS = [
    lambda value: gl.ops.sum(X, value),
    lambda value: gl.jit(lambda setting: 1, 0)(value),
    lambda value: gl.jit(lambda x: x[value])(X),
    lambda value: gl.Spec([value]),
    lambda value: gl.Spec([1], value),
    lambda value: gl.vjp(abs, X)[1](value),
]


@pytest.mark.parametrize("name", TAKEN)
def test_taken(name):
    for use in AS_DATA:
        assert np.array_equal(use(TAKEN[name]), np.asarray(TAKEN[name]))


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    for use in AS_DATA[:2] + AS_DATA[3:]:
        with pytest.raises(gl.Error):
            use(REFUSED[name])
    for use in AS_SETTINGS:
        with suppress(gl.Error):  # any other exception fails the test
            use(REFUSED[name])


def test_the_deepest_tree():
    identity = gl.jit(lambda tree: tree)
    assert identity(nested(99)) == identity(nested(99)) == nested(99)


def test_a_container_that_cannot_be_rebuilt():
    with pytest.raises(gl.Error, match="cannot build a Pair"):
        gl.jit(lambda pair: pair[0])(Pair(X, X))


def test_any_nonzero_byte_is_true():
    flags = np.array([2, 0, 255, 1] * 9, np.uint8).view(bool)
    count, negated = gl.jit(lambda flags: (gl.ops.sum(flags), ~flags))(flags)
    assert count == 27 and negated.view(np.uint8).tolist() == [0, 1, 0, 0] * 9
