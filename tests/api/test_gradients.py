import functools
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradloom as gl

X = np.float32([1, 2, 3])
EAGER_AND_JIT = pytest.mark.parametrize("run", [lambda fn: fn, gl.jit], ids=["eager", "jit"])


def dot(a, b):
    return gl.ops.sum(a * b)


def by_vjp(fn):
    return lambda x: gl.vjp(fn, x)[1](1.0)[0]


def by_value_and_grad(fn):
    return lambda x: gl.value_and_grad(fn)(x)[1]


@pytest.mark.parametrize(
    "transforms", list(itertools.product([gl.grad, by_vjp, by_value_and_grad, gl.jit], repeat=3))
)
def test_transforms_compose_in_any_order(transforms):
    fn = functools.reduce(lambda f, t: t(f), transforms, lambda x: x * gl.ops.exp(x))
    order = sum(transform is not gl.jit for transform in transforms)
    assert_allclose(fn(np.float64(0.5)), (0.5 + order) * np.exp(0.5), rtol=1e-12)


@EAGER_AND_JIT
def test_inner_and_outer_variables_are_not_confused(run):
    assert run(gl.grad(lambda x: x * gl.grad(lambda y: x + y)(x)))(3.0) == 1
    assert run(gl.grad(lambda x: x * gl.grad(lambda y: x * y)(x)))(3.0) == 6
    assert_array_equal(run(lambda x: gl.grad(dot)(x, x))(X), X)


@EAGER_AND_JIT
def test_argnums(run):
    assert_array_equal(run(gl.grad(dot, 1))(X, 2 * X), X)
    assert_array_equal(run(gl.grad(dot, (-1, 0, 0)))(X, 2 * X), [X, 2 * X, 2 * X])
    assert isinstance(run(gl.grad(dot, [0]))(X, b=X), tuple)


@EAGER_AND_JIT
def test_has_aux(run):
    def fn(x):
        return dot(x, x), {"double": 2 * x}

    (value, aux), gradient = run(gl.value_and_grad(fn, has_aux=True))(X)
    again, same_aux = run(gl.grad(fn, has_aux=True))(X)
    assert value == 14
    assert_array_equal([aux["double"], same_aux["double"], gradient, again], [2 * X] * 4)


@EAGER_AND_JIT
def test_integers_get_none_and_unused_floats_zeros(run):
    tree = {"w": X, "count": np.int32(2), "unused": X.astype(np.float64), "absent": None}
    gradient = run(gl.grad(lambda t: gl.ops.sum(t["w"] * t["count"])))(tree)
    assert gradient["count"] is None and gradient["absent"] is None
    assert_array_equal(gradient["w"], np.full_like(X, 2), strict=True)
    assert_array_equal(gradient["unused"], np.zeros(3), strict=True)
    assert run(gl.grad(lambda x: 1.0))(2.0) == 0


@EAGER_AND_JIT
def test_cotangents_follow_the_result(run):
    def pulled(x, n):
        _, pull = gl.vjp(lambda x, n: {"y": x * n, "z": x, "n": n, "sign": x > 0}, x, n)
        return pull({"sign": None, "n": None, "z": None, "y": x})

    dx, dn = run(pulled)(X, 3)
    assert_array_equal(dx, 3 * X, strict=True)
    assert dn is None


def test_eager_gradients_see_the_present_closure(compilations):
    weights = X.copy()
    gradient = gl.grad(lambda x: dot(x, weights))
    for weights[0] in [5, 6]:
        assert_array_equal(gradient(X), weights)
    assert len(compilations) == 1


def test_numbers_stay_run_time_values_under_grad(compilations):
    gradient = gl.grad(gl.jit(dot))
    for rate in [0.5, 0.25]:
        assert_array_equal(gradient(X, rate), np.full_like(X, rate), strict=True)
    assert len(compilations) == 1


def test_a_pullback_can_be_called_again_later_and_under_transforms():
    _, pull = gl.vjp(lambda x: x * x, X)
    assert_array_equal(pull(X)[0], 2 * X * X)
    assert_array_equal(pull(-X)[0], -2 * X * X)
    assert_array_equal(gl.jit(lambda dy: pull(dy)[0] + pull(2 * dy)[0])(X), 6 * X * X)
    assert_array_equal(gl.grad(lambda dy: gl.ops.sum(pull(dy)[0]))(X), 2 * X)


def test_a_pullback_ignores_later_changes():
    x, closed_over, factor = X.copy(), X.copy(), np.int32([1, 2, 3])
    results, pull = gl.vjp(lambda x, n: (gl.ops.exp(x), x * x * closed_over * n), x, factor)
    for array in (x, closed_over, factor, *results):
        array[:] = 0
    for _ in range(2):
        dx, _ = pull((X, X))
        assert_allclose(dx, X * np.exp(X) + 2 * X**4, rtol=1e-6)
        dx[:] = 0
