"""Layouts and types of inputs, and the caches that must tell calls apart."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradloom as gl

X = np.arange(-6, 6, dtype=np.float32).reshape(3, 4)
SOURCE = """
op same(x: T[...]) -> y:
    y = x

op twice(x: T[...]) -> a, b:
    a = x + 1
    b = a

op scale(x: T[...], factor=1) -> y:
    y = x * factor

op minus(a: T[...], b: T[...]) -> y:
    y = a - b

op pick(x: f32[N], ids: i32[K]) -> y:
    y[k] = x[ids[k]]
"""
OPS = gl.loads(SOURCE)


class Subclass(np.ndarray):
    pass


LAYOUTS = {
    "transposed": X.T.copy().T,
    "reversed": X[::-1, ::-1],
    "strided": np.repeat(X, 2, axis=1)[:, ::2],
    "broadcast": np.broadcast_to(X[0], X.shape),
    "read-only": np.frombuffer(X.tobytes(), np.float32).reshape(X.shape),
    "unaligned": np.frombuffer(b"." + X.tobytes(), np.float32, offset=1).reshape(X.shape),
    "big-endian": X.astype(">f4"),
    "unpickled": pickle.loads(pickle.dumps(X)),
    "subclass": X.view(Subclass),
    "nothing masked": np.ma.array(X),
    "buffer": memoryview(X),
    "float16": X.astype(np.float16),
}
NEGATE_LEAF = gl.jit(lambda tree: -tree["x"])
ROUTES = {
    "op": gl.ops.neg,
    "op with attribute": lambda x: OPS.scale(x, factor=-1),
    "jit": gl.jit(lambda x: -x),
    "jit of a tree": lambda x: NEGATE_LEAF({"x": x}),
    "closure": lambda x: gl.jit(lambda: gl.ops.neg(x))(),
    "primal": lambda x: gl.vjp(gl.ops.neg, x)[0],
    "cotangent": lambda x: gl.vjp(gl.ops.neg, X)[1](x)[0],
}


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_any_layout_gives_what_a_plain_copy_does(route):
    for name, x in LAYOUTS.items():
        plain = np.array(x, np.float32, order="C")
        route(X)  # so that the fast path has code for this shape
        result = route(x)
        assert type(result) is np.ndarray and result.flags.writeable
        assert_array_equal(result, -plain, name, strict=True)
        assert_array_equal(x, plain, name)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (True, "bool"),
        (3, "int32"),
        (2**40, "int64"),
        (0.5, "float32"),
        (np.float64(0.1), "float64"),
        (np.uint8([255]), "int32"),
        (np.uint32([2**32 - 1]), "int64"),
        (np.longlong([1]), "int64"),
        ([[1, 2]], "int32"),
        ([2**40], "int64"),
        ([0.5, 1], "float32"),
        ([1e300], "float64"),
        ([[np.array([0.1])]], "float64"),
        ([], "float32"),
    ],
)
def test_types(value, dtype):
    assert_array_equal(OPS.same(value), np.array(value, dtype), strict=True)


@pytest.mark.parametrize("pick", [OPS.pick, gl.jit(OPS.pick)])
def test_int64_labels_are_checked(pick):
    assert pick(X[0], np.array([3, 0])).tolist() == [-3, -6]
    with pytest.raises(gl.Error, match=f"`ids` must be .*cannot hold its value {2**32}"):
        pick(X[0], np.array([0, 2**32]))
    with pytest.raises(gl.Error, match="astype"):
        pick(X[0].astype(np.float64), np.array([3, 0]))


@pytest.mark.parametrize(
    "outputs",
    [
        lambda x: [OPS.same(x), OPS.same(x), gl.ops.reshape(x, [-1]), gl.ops.cast(x, np.float32)],
        OPS.twice,
        gl.jit(lambda x: (x, x, x[:], x.T, +x)),
        lambda x: [f() for f in [gl.jit(lambda: x)] * 2],
        lambda x: gl.vjp(lambda x: (x, x), x)[0],
        lambda x: gl.vjp(gl.ops.add, x, x)[1](x),
    ],
)
def test_outputs_share_no_memory(outputs):
    x = X.copy()
    arrays = [x, *outputs(x)]
    assert not any(np.shares_memory(a, b) for k, a in enumerate(arrays) for b in arrays[:k])
    assert_array_equal(x, X)


def test_attributes_that_python_calls_equal_are_kept_apart():
    ones = np.ones(1, np.int32)
    for _ in range(2):
        assert OPS.scale(ones, 1).dtype == np.int32
        assert OPS.scale(ones, 1.0).dtype == np.float32
        for zero in [0.0, -0.0, np.float32(0.0), np.float32(-0.0)]:
            assert np.signbit(OPS.scale(ones, zero)) == np.signbit(zero)


def test_every_spelling_of_a_call_stays_right_when_repeated():
    ops, y, axes = gl.loads(SOURCE), 2 * X, [0]
    for _ in range(2):
        assert_array_equal(ops.minus(X, y), -X)
        assert_array_equal(ops.minus(b=X, a=y), X)
        assert_array_equal(ops.minus(a=X, b=y), -X)
        for number in [1.0, 2.0]:
            assert_array_equal(ops.minus(X, number), X - number)
            assert_array_equal(ops.minus(X, b=number), X - number)
            assert_array_equal(ops.scale(X, np.array(number)), X * number)
        assert_array_equal(ops.scale(X), X)
        for axes[0] in [0, 1]:
            assert_array_equal(gl.ops.sum(X, axes), X.sum(axes[0]))


def test_repeated_calls_skip_the_matching_of_arguments(monkeypatch):
    scale = gl.loads(SOURCE).scale
    calls = [lambda: scale(X), lambda: scale(X[0]), lambda: scale(X, factor=2)]
    expected = [call() for call in calls]
    monkeypatch.setattr(scale, "_bind", None)
    for call, result in zip(calls, expected):
        assert_array_equal(call(), result)
