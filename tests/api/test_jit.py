from collections import OrderedDict, namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradloom as gl

X = np.arange(6, dtype=np.float32).reshape(2, 3)
Layer = namedtuple("Layer", "weights bias")


def test_trees_keep_their_containers():
    tree = {"a": [X, (X, None)], 3: Layer(X, {}), "c": OrderedDict(z=X, y=[])}
    for double in [
        lambda t: gl.tree_map(lambda x: 2 * x, t),
        gl.jit(lambda t: gl.tree_map(lambda x: 2 * x, t)),
    ]:
        y = 2 * X
        expected = {"a": [y, (y, None)], 3: Layer(y, {}), "c": OrderedDict(z=y, y=[])}
        assert repr(double(tree)) == repr(expected)


def test_dicts_are_matched_by_key():
    assert gl.tree_map(int.__sub__, {"a": 5, "b": 7}, {"b": 1, "a": 2}) == {"a": 3, "b": 6}
    minus = gl.jit(lambda d: d["a"] - d["b"])
    assert minus({"a": 5, "b": 1}) == minus({"b": 1, "a": 5}) == 4


def test_keywords_and_defaults():
    f = gl.jit(lambda a, b=10, *rest, self=100, **more: a - b + self + sum(rest) * len(more))
    for _ in range(2):
        assert [f(1), f(1, 2), f(b=1, a=2), f(1, self=2), f(1, 2, 3, k=0)] == [91, 99, 101, -7, 102]


def test_numbers_are_run_time_values(compilations):
    f = gl.jit(lambda x, rate, count, flag: x * rate + count * flag)
    for rate, count, flag in [(0.5, 1, True), (0.25, -7, True), (2.0, 3, False)]:
        assert_array_equal(
            f(X, rate, count, flag), X * rate + np.float32(count * flag), strict=True
        )
    assert len(compilations) == 1


def test_a_number_keeps_its_precision_beside_f64():
    assert gl.jit(lambda x, c: x * c)(np.float64(1), 0.1) == 0.1


def test_traces_once_for_each_kind_of_argument():
    traced = []
    f = gl.jit(lambda x: traced.append(x.shape))
    for x in [X, X[0], X.astype(np.float64), X[::-1], X[0], X]:
        assert f(x) is None
    assert traced == [(2, 3), (3,), (2, 3)]


@pytest.mark.parametrize("static", [1, -1, (1,), [1]])
def test_static_arguments(static, compilations):
    f = gl.jit(lambda x, mode="up": x + 1 if mode == "up" else x - 1, static_argnums=static)
    for _ in range(2):
        assert [f(1), f(1, "up"), f(1, "down"), f(1, mode="down"), f(5)] == [2, 2, 0, 0, 6]
    assert len(compilations) == 4


def test_a_static_list_may_change_between_calls():
    f, axes = gl.jit(lambda x, axes: gl.ops.sum(x, axes), static_argnums=1), [0]
    for axes[0] in [0, 1]:
        assert_array_equal(f(X, axes), X.sum(axes[0]))


def test_attributes_of_an_op_stay_static_under_transforms():
    assert_array_equal(gl.jit(gl.ops.sum)(X, 0, keep_dims=True), X.sum(0, keepdims=True))
    assert_array_equal(gl.jit(gl.grad(gl.ops.sum))(X, [0, 1]), np.ones_like(X))
    assert gl.vjp(gl.jit(gl.ops.step), X, 0.5)[1](X)[1] is None


def test_a_closure_is_read_once():
    offset = np.ones(3, np.float32)
    f = gl.jit(lambda x: x + offset)
    first = f(X)
    offset[:] = 100
    assert_array_equal(f(X), first)


def test_nested_calls_make_one_graph(compilations):
    inner = gl.jit(lambda x, y: x * y)

    @gl.jit
    def outer(x):
        return inner(x, 2.0) + gl.jit(lambda y: x + y)(X) + inner(X, x)

    assert_array_equal(outer(X), 4 * X + X * X, strict=True)
    assert len(compilations) == 1


def test_a_nested_call_computes_what_a_direct_one_does():
    divide = gl.jit(lambda a, b: a // b)
    assert divide(1, 0) == gl.jit(lambda: divide(1, 0))() == 0


def test_methods():
    class Model:
        def __init__(self, factor):
            self.factor = factor

        def scale(self, x):
            return x * self.factor

        compiled = gl.jit(scale, static_argnums=0)

    for factor in [2.0, 3.0]:
        model = Model(factor)
        assert model.compiled(1.0) == gl.jit(model.scale)(1.0) == factor
        assert gl.grad(model.compiled)(1.0) == factor
    assert "f32[4]" in model.compiled.lower(gl.Spec([4])).text("graph")


def test_an_exception_ends_the_trace():
    with pytest.raises(ZeroDivisionError):
        gl.jit(lambda x: 1 / 0)(X)
    assert_allclose(gl.ops.exp(X), np.exp(X), rtol=1e-6)


def test_keeps_name_and_documentation():
    def documented(x):
        """Words."""

    for transform in [gl.jit, gl.grad]:
        assert (transform(documented).__name__, transform(documented).__doc__) == (
            "documented",
            "Words.",
        )


def test_a_bound_method_keeps_its_static_arguments_under_a_transform():
    class Model:
        def power(self, x, exponent):
            return x * x if exponent == 2 else x

        power = gl.jit(power, static_argnums=(0, 2))

    assert gl.vjp(Model().power, 3.0, 2.0)[1](1.0) == (6, None)
