"""`jvp`, `vmap`, the Jacobians and `checkpoint`. `tests/library` puts them to every op."""

import functools
import itertools
import pickle
import re
from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradloom as gl

X = np.float32([1, 2, 3])
M = np.arange(12, dtype=np.float32).reshape(4, 3) / 4
EAGER_AND_JIT = pytest.mark.parametrize("run", [lambda fn: fn, gl.jit], ids=["eager", "jit"])


def dot(a, b):
    return gl.ops.sum(a * b)


def by_jvp(fn):
    return lambda x: gl.jvp(fn, (x,), (1.0,))[1]


def by_vjp(fn):
    return lambda x: gl.vjp(fn, x)[1](1.0)[0]


def by_vmap(fn):
    return lambda x: gl.vmap(fn)(x * np.array([2.0, 1.0]))[1]


ORDERS = {gl.grad: 1, by_jvp: 1, by_vjp: 1, gl.jacfwd: 1, gl.jacrev: 1, gl.hessian: 2}
ORDERS |= {by_vmap: 0, gl.checkpoint: 0, gl.jit: 0}
CHAINS = [
    *itertools.product(ORDERS, repeat=2),
    *itertools.product([gl.grad, by_jvp, by_vmap, gl.checkpoint], repeat=3),
]


@pytest.mark.parametrize("chain", CHAINS, ids=lambda chain: "-".join(t.__name__ for t in chain))
def test_transforms_compose_in_any_order(chain):
    # The rule of sigmoid saves its input, and that of exp its result.
    fn = functools.reduce(
        lambda f, t: t(f), chain, lambda x: x * gl.ops.exp(x) + 1 / gl.ops.sigmoid(x)
    )
    order = sum(map(ORDERS.get, chain))
    expected = (0.5 + order) * np.exp(0.5) + (-1) ** order * np.exp(-0.5) + (order == 0)
    assert_allclose(fn(np.float64(0.5)), expected, rtol=1e-12)


@EAGER_AND_JIT
def test_inner_and_outer_tangents_are_not_confused(run):
    assert run(by_jvp(lambda x: x * by_jvp(lambda y: x + y)(x)))(3.0) == 1
    assert run(by_jvp(lambda x: x * by_jvp(lambda y: x * y)(x)))(3.0) == 6


@EAGER_AND_JIT
def test_tangents_follow_the_primals(run):
    def fn(p, n, still):
        return {"y": p["w"] * p["b"] * n * still, "count": n + 1, "fixed": still}

    def pushed(w, b, n, still):
        return gl.jvp(fn, ({"w": w, "b": b}, n, still), ({"b": 1.0, "w": 2 * w}, None, None))

    y, dy = run(pushed)(X, 2.0, 3, X)
    assert_array_equal(y["y"], 6 * X * X, strict=True)
    assert_array_equal(dy["y"], 15 * X * X, strict=True)
    assert_array_equal(dy["fixed"], np.zeros_like(X), strict=True)
    assert y["count"] == 4 and dy["count"] is None


def test_jvp_of_an_op_with_attributes():
    y, dy = gl.jvp(gl.ops.sum, (M, [0]), (2 * M, None))
    assert_array_equal([y, dy], [M.sum(0), 2 * M.sum(0)])


@pytest.mark.parametrize(
    ("primals", "tangents", "words"),
    [
        (X, X, "`primals` must be a tuple"),
        ((X, X), (X,), "`primals` has 2 entries, but `tangents` 1"),
        ((X, X), (X, X[:2]), "tangent of `b` must be like it, float32[3], but is float32[2]"),
        ((X, X), (np.ones(3), X), "tangent of `a` must be like it, float32[3], but is float64[3]"),
        ((X, X), (X, 1.0), "tangent of `b` must be like it, float32[3], but is float32[]"),
        ((X, X), (X, [X]), "tangent of `b` must be a single value"),
        (({"w": X}, X), ({"v": X}, X), "tangent of `a` must be a dict with the keys ['w']"),
        ((X, 2), (X, 1.0), "`b` is of type int, so it cannot have a tangent"),
        ((X, X), (X, "up"), "`b.tangent` must be an array"),
    ],
)
def test_a_mismatched_tangent_is_named(primals, tangents, words):
    with pytest.raises(gl.Error, match=re.escape(words)):
        gl.jvp(dot, primals, tangents)


@EAGER_AND_JIT
@pytest.mark.parametrize(("in_axis", "out_axis"), [(0, 0), (1, 0), (-1, 2), (2, -1), (-3, -2)])
def test_any_axis_in_and_out(run, in_axis, out_axis):
    cube = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    mapped = run(gl.vmap(lambda m: gl.ops.cumsum(m).T, in_axis, out_axis))(cube)
    items = [m.cumsum(0).T for m in np.moveaxis(cube, in_axis, 0)]
    assert_array_equal(mapped, np.stack(items, out_axis), strict=True)


@EAGER_AND_JIT
def test_axes_as_trees(run):
    Pair = namedtuple("Pair", "rows shared")

    def fn(tree, scale):
        return Pair(tree["x"] * tree["w"][0] * scale, tree["w"][1]), 7.0, X

    mapped = gl.vmap(fn, ({"w": [None, None], "x": 1}, 0), (Pair(1, None), 0, -1))
    (rows, shared), seven, repeated = run(mapped)({"x": M.T, "w": [X, 2 * X]}, M[:, 0])
    assert_array_equal(rows, (M * X * M[:, :1]).T, strict=True)
    assert_array_equal(shared, 2 * X, strict=True)
    assert_array_equal(seven, np.full(4, 7, np.float32), strict=True)
    assert_array_equal(repeated, np.tile(X[:, None], 4), strict=True)


def test_keywords_are_mapped_and_attributes_and_shared_arguments_are_passed_on():
    assert_array_equal(gl.vmap(dot)(M, b=M), (M * M).sum(1))
    assert_array_equal(gl.vmap(gl.ops.tile)(M, [2]), np.tile(M, 2))
    assert_array_equal(gl.vmap(gl.ops.tile)(M, reps=[2]), np.tile(M, 2))
    assert_array_equal(gl.vmap(lambda x, way: x if way == "up" else -x, (0, None))(M, "down"), -M)


def test_nested_maps_see_the_outer_item():
    outer = gl.vmap(lambda a: gl.vmap(lambda b: dot(a, b))(M))
    assert_array_equal(outer(M[:2]), M[:2] @ M.T)


@pytest.mark.parametrize("size", [0, 1])
def test_tiny_batches(size):
    def fn(x, ids):
        return gl.ops.cumprod(gl.ops.sigmoid(gl.ops.gather(x, ids)))

    ids = np.int32([[2, 0]])[:size]
    expected = np.cumprod(1 / (1 + np.exp(-M[:size, [2, 0]])), 1)
    assert_allclose(gl.vmap(fn)(M[:size], ids), expected, rtol=1e-6, strict=True)
    assert gl.vmap(gl.grad(lambda x, i: fn(x, i)[1]))(M[:size], ids).shape == (size, 3)


def test_a_check_fails_for_any_item():
    with pytest.raises(gl.Error, match="index 3 is out of range"):
        gl.vmap(gl.ops.gather)(M, np.int32([0, 1, 3, 2]))


def test_vmap_is_no_loop():
    def lines(size):
        layer = gl.jit(gl.vmap(lambda x, w: gl.ops.tanh(x @ w), (0, None)))
        return layer.lower(gl.Spec((size, 3)), gl.Spec((3, 5))).text("graph").count("\n")

    assert lines(1000) == lines(2) == 3


@pytest.mark.parametrize(
    ("in_axes", "out_axes", "args", "words"),
    [
        (0, 0, (M, M[:2]), "`a` has 4 items, but `b` has 2"),
        ((0, 2), 0, (M, M), "`b` has the shape [4, 3], so it has no axis 2"),
        ((-3, 0), 0, (M, M), "`a` has the shape [4, 3], so it has no axis -3"),
        (0, 0, (M, 2.0), "`b` has the shape [], so it has no axis 0"),
        (0, 0, ({"w": M, "v": X}, M), "`a.w` has 4 items, but `a.v` has 3"),
        ((0,), 0, (M, M), "an entry for each of the 2 positional arguments"),
        (((0, 0), 0), 0, (M, M), "`in_axes` of `a` must be a single value"),
        (({"v": 0}, 0), 0, ({"w": M}, M), "`in_axes` of `a` must be a dict with the keys ['w']"),
        (None, 0, (M, M), "maps no argument"),
        (np.array([0]), 0, (M, M), "`in_axes` must hold ints and None"),
        (0, 0, (M, object()), "`b` must be an array or a number"),
        (0.0, 0, (M, M), "`in_axes` must hold ints and None"),
        (0, "first", (M, M), "`out_axes` must hold ints and None"),
        (0, 1, (M, M), "`out_axes` is 1, which is out of range for `result`"),
        (0, None, (M, M), "`out_axes` is None for `result`"),
        (0, (0, 0), (M, M), "`out_axes` must be a single value"),
    ],
)
def test_bad_axes_are_named(in_axes, out_axes, args, words):
    with pytest.raises(gl.Error, match=re.escape(words)):
        gl.vmap(dot, in_axes, out_axes)(*args)


def test_an_attribute_cannot_be_mapped():
    with pytest.raises(gl.Error, match="`axis` is known at compile time"):
        gl.vmap(gl.ops.sum, (0, 0))(M, 0)


@EAGER_AND_JIT
@pytest.mark.parametrize("jacobian", [gl.jacfwd, gl.jacrev])
def test_jacobians_of_trees(run, jacobian):
    def fn(p, n):
        return {"y": p["m"] @ p["x"] * n, "total": dot(p["x"], p["x"]), "n": n}, p["x"]

    found, aux = run(jacobian(fn, has_aux=True))({"m": M, "x": X, "k": 2}, 3)
    assert_array_equal(found["y"]["x"], 3 * M, strict=True)
    assert_array_equal(found["y"]["m"], 3 * np.eye(4, dtype="f")[..., None] * X, strict=True)
    assert_array_equal(found["total"]["x"], 2 * X, strict=True)
    assert_array_equal(found["total"]["m"], np.zeros_like(M), strict=True)
    assert found["n"] is None and found["y"]["k"] is None
    assert_array_equal(aux, X)


def test_hessian_by_two_arguments():
    (aa, ab), (ba, bb) = gl.hessian(lambda a, s: dot(a, a * a) * s, (0, 1))(X, 2.0)
    assert_array_equal(aa, np.diag(12 * X), strict=True)
    assert_array_equal([ab, ba], [3 * X * X] * 2)
    assert bb == 0 and bb.dtype == np.float32


@pytest.mark.parametrize("jacobian", [gl.jacfwd, gl.jacrev])
def test_a_jacobian_needs_floats(jacobian):
    with pytest.raises(gl.Error, match="cannot differentiate by `x`, which is of type int32"):
        jacobian(gl.ops.square)(np.int32([1]))
    with pytest.raises(gl.Error, match="a Jacobian needs a result with floats"):
        jacobian(gl.ops.arg_max)(X)


def deep_loss(wrap):
    def block(x, layers):
        for w in layers:
            x = gl.ops.tanh(x @ w)
        return x

    return lambda blocks, x: gl.ops.sum(functools.reduce(wrap(block), blocks, x))


def test_checkpoints_shrink_the_workspace():
    def workspace(wrap):
        blocks, x = [[gl.Spec((256, 256))] * 6] * 8, gl.Spec((2048, 256))
        return gl.jit(gl.grad(deep_loss(wrap))).lower(blocks, x)._compilation.program.arena_bytes

    assert workspace(gl.checkpoint) < 0.4 * workspace(lambda block: block)


def test_checkpoints_leave_the_gradient_as_it_is():
    blocks = list(map(list, np.random.default_rng(0).standard_normal((3, 2, 3, 3))))
    gl.check_grads(deep_loss(gl.checkpoint), (blocks, M.astype(float)), order=2)


def test_a_checkpoint_may_close_over_values_check_indices_and_return_anything():
    def loss(x, ids):
        block = gl.checkpoint(lambda scale: (gl.ops.gather(x * X, ids) * scale, x, ids + 1, "kept"))
        picked, same, _, word = block(2)
        assert word == "kept"
        return gl.ops.sum(picked) + dot(same, same)

    assert_array_equal(gl.jit(gl.grad(loss))(X, np.int32([2, 2])), 2 * X + [0, 0, 12])
    with pytest.raises(gl.Error, match="index 5"):
        gl.jit(loss)(X, np.int32([5, 0]))


def test_an_output_of_a_checkpoint_depends_on_what_it_did_before():
    pair = gl.checkpoint(lambda a, b: (2 * a, 2 * b + gl.ops.stop_gradient(0 * a)))
    curvature = gl.hessian(lambda a, b: dot(pair(a, b)[0], gl.ops.sqrt(pair(a, b)[1])))
    assert_array_equal(gl.jit(curvature)(X, 0 * X), np.zeros((3, 3)))
    doubled = gl.vmap(gl.checkpoint(lambda a, b: (2 * a, 2 * b)), (0, None), (0, None))
    assert_array_equal(gl.jit(doubled)(M, X)[1], 2 * X, strict=True)


def test_a_value_that_a_gradient_leaves_behind_is_still_of_use():
    def step(x):
        seen = []
        return gl.grad(lambda x: seen.append(x * x) or dot(x, x))(x), seen[0] + 1

    assert_array_equal(gl.jit(step)(X), [2 * X, X * X + 1])


@pytest.mark.parametrize("transform", [gl.vmap, gl.checkpoint])
def test_a_value_cannot_leave_an_item_or_a_checkpoint_by_a_side_door(transform):
    def step(x):
        seen = []
        return transform(lambda x: seen.append(x * x) or x)(x), seen[0]

    with pytest.raises(gl.Error, match="outside the call that made it"):
        gl.jit(step)(X)


def test_a_pullback_from_outside_can_be_mapped_and_pushed():
    _, pull = gl.vjp(gl.checkpoint(lambda x: gl.ops.exp(x) * x), X)
    slope = np.exp(X) * (1 + X)
    assert_allclose(gl.vmap(pull)(M)[0], M * slope, rtol=1e-6)
    assert_allclose(gl.jvp(pull, (X,), (M[1],))[1][0], M[1] * slope, rtol=1e-6)


@pytest.mark.parametrize("transform", [gl.vmap, gl.jacfwd, gl.jacrev, gl.hessian, gl.checkpoint])
def test_transformed_functions_pickle(transform):
    transformed = transform(gl.ops.exp)
    assert_array_equal(pickle.loads(pickle.dumps(transformed))(X), transformed(X))


def test_a_checkpoint_decorates_a_method():
    class Layer:
        scale = 3

        @gl.checkpoint
        def __call__(self, x):
            return self.scale * dot(x, x)

    assert_array_equal(gl.grad(Layer())(X), 6 * X)
