"""The warning about calls that differ only in sizes. What it shows must run."""

import textwrap
import warnings

import numpy as np
import pytest
from onnx_files import write_model

import gradloom as gl
from gradloom._native import variants

W = np.ones((2, 2), np.float32)


@pytest.fixture(autouse=True)
def warn_early(monkeypatch):
    monkeypatch.setattr(variants, "WARN_AT_SIZES", 3)
    monkeypatch.setattr(variants, "WARN_AT_COMPILATION", 4)


def advice_for(call, **names):
    """The code that the warning shows, and the function that it makes."""
    with pytest.warns(RuntimeWarning, match="3 times so far .* only in sizes") as caught:
        for size in (2, 5, 3, 4):
            call(size)
    assert [warning.filename for warning in caught] == [__file__]
    source = textwrap.dedent(str(caught[0].message).partition("\n")[2])
    exec(source, names := names | {"gl": gl})
    return source, names["compiled"]


def ones(*shape):
    return np.ones(shape, np.float32)


def test_an_op():
    scale = gl.loads("op scale(x: T[...], by=1) -> y:\n    y = x * by").scale
    source, compiled = advice_for(lambda n: scale(np.ones((n, 2)), 3), scale=scale, by=3)
    assert source.splitlines() == [
        'n = gl.Dim("n", max=8)',
        'compiled = scale.lower(x=gl.Spec((n, 2), "float64"), by=by).compile()',
    ]
    assert compiled(np.ones((7, 2))).sum() == 42


def test_axes_that_changed_together_share_a_dim():
    jitted = gl.jit(lambda w, times, batch, other: -other * times, static_argnums=1)

    def call(n):
        return jitted(W, 2, {"x": ones(n, n), "y": ones(2 * n + 1)}, other=ones(n * n))

    source, compiled = advice_for(call, jitted=jitted, w=W, times=2)
    batch = "{'x': gl.Spec((n, n)), 'y': gl.Spec((2 * n + 1,))}"
    assert f"jitted.lower(w, times, {batch}, other=gl.Spec((m,)))" in source
    assert compiled(W, {"x": ones(1, 1), "y": ones(3)}, ones(7)).sum() == -14


def test_a_gradient_outside_jit():
    def loss(x, w):
        return gl.ops.sum(x @ w)

    source, compiled = advice_for(lambda n: gl.grad(loss, 1)(ones(n, 2), W), loss=loss, w=W)
    assert "gl.jit(gl.grad(loss, argnums=1)).lower(gl.Spec((n, 2)), w)" in source
    np.testing.assert_array_equal(compiled(ones(7, 2), W), 7 * W)


@pytest.mark.parametrize("transform", [gl.vjp, lambda f, x: gl.jvp(f, [x], [x])])
def test_a_transform_that_gives_no_function(transform, monkeypatch):
    monkeypatch.setattr(variants, "_by_function", {})

    def step(x):
        return transform(gl.ops.abs, x)[0]

    source, compiled = advice_for(lambda n: step(ones(n, 13)), step=step)
    assert "# step is your function that calls gl." in source
    assert compiled(-ones(7, 13)).sum() == 91


def test_a_model(tmp_path):
    write_model(tmp_path / "m.onnx", "m (float[b, 2] x) => (float[b, 2] y) { y = Neg(x) }")
    model = gl.load_model(tmp_path / "m.onnx")
    source, compiled = advice_for(lambda n: model(x=ones(n, 2)), model=model)
    assert "model.lower(gl.Spec((n, 2)))" in source
    assert compiled(ones(7, 2))["y"].sum() == -14


def test_calls_that_differ_in_more_do_not_warn_early():
    jitted = gl.jit(lambda x, times: x * times, static_argnums=1)
    with warnings.catch_warnings(action="error"):
        for size, times in [(1, 2), (2, 2), (3, 3)]:
            jitted(ones(size), times)
