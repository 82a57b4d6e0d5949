import pickle

import numpy as np
import pytest
from control_samples import decayed
from update_samples import STATE_INPUTS, assert_updated, every_update

import gradloom as gl

X = np.random.default_rng(0).random((4, 3), np.float32)


@pytest.mark.slow
def test_both_modes_to_second_order(jax, case):
    fn, shapes = case
    with jax.enable_x64():
        args = [jax.numpy.asarray(np.random.default_rng(1).random(shape)) for shape in shapes]
        adapted = gl.to_jax(fn)
        gl.tree_map(np.testing.assert_array_equal, adapted(*args), gl.jit(fn)(*args))
        jax.test_util.check_grads(adapted, args, order=2)


def test_transforms_compose(jax):
    def transformed(softmax):
        def loss(row, scale):
            return (softmax(row * scale) ** 2).sum()

        return (
            jax.jit(jax.vmap(jax.grad(loss), (1, None)))(X, 2.0),
            jax.grad(lambda x: jax.vmap(loss, (0, None))(x, 2.0).sum())(X),
            jax.hessian(loss)(X[0], 2.0),
            jax.grad(jax.checkpoint(loss), 1)(X[0], 2.0),
        )

    for pair in zip(transformed(gl.to_jax(gl.ops.softmax)), transformed(jax.nn.softmax)):
        np.testing.assert_allclose(*pair, atol=1e-6)


def test_xla_calls_machine_code_and_not_python(jax):
    text = jax.jit(gl.to_jax(gl.ops.softmax)).lower(X).as_text()
    assert "custom_call @gradloom_" in text and "callback" not in text


def test_a_rule_overrides_the_body(jax, mine):
    assert jax.grad(gl.to_jax(mine.rounded))(0.5) == 1


def test_trees_constants_numbers_and_settings(jax):
    def fn(p, rate, axis):
        return {"total": gl.ops.sum(p["x"] * X * rate, axis), "best": gl.ops.arg_max(p["x"], axis)}

    adapted = gl.to_jax(fn, static_argnums=2)
    result = jax.jit(adapted, static_argnums=2)({"x": X}, 0.5, 1)
    np.testing.assert_allclose(result["total"], (X * X * 0.5).sum(1), rtol=1e-6)
    np.testing.assert_array_equal(result["best"], X.argmax(1))
    gradient = jax.grad(lambda x: adapted({"x": x}, 0.5, axis=1)["total"].sum())(X)
    np.testing.assert_array_equal(gradient, X * 0.5)


def test_a_large_call_matches_a_plain_one_down_to_subnormals(jax):
    x = np.linspace(-104, 0, 1 << 18, dtype=np.float32)
    result = np.asarray(gl.to_jax(gl.ops.exp)(x))
    assert np.any((result > 0) & (result < np.finfo(np.float32).tiny))
    np.testing.assert_array_equal(result, gl.ops.exp(x))


def test_a_failed_check_becomes_an_error(jax, mine):
    pick = jax.jit(gl.to_jax(mine.pick))
    np.testing.assert_allclose(pick(X, np.int32([0, 0, 0, 0])), X[:, 0] ** 3, rtol=1e-6)
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="index 7 is out of range"):
        pick(X, np.int32([0, 7, 0, 0])).block_until_ready()


def test_misuse(jax):
    exp = gl.to_jax(gl.ops.exp)
    with pytest.raises(gl.Error, match="`x` has the type complex64"):
        exp(jax.numpy.ones(2, "complex64"))
    with pytest.raises(gl.Error, match="`x` must be an array or a number, got str"):
        exp("text")
    with pytest.raises(gl.Error, match="jax_enable_x64"):
        gl.to_jax(gl.ops.cast)(X, "f64")
    with pytest.raises(gl.Error, match="runs on the CPU alone"):
        jax.jit(exp).trace(X).lower(lowering_platforms=("cuda",))


def test_it_pickles(jax, mine):
    fn = gl.to_jax(mine.softplus)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fn))(X), fn(X))


def test_plain_calls_take_jax_arrays(jax):
    assert gl.ops.abs(-jax.numpy.ones(2)).tolist() == [1, 1]
    with pytest.raises(gl.Error, match=r"traced by JAX. Call through `gl.to_jax`"):
        jax.jit(gl.ops.abs)(X)
    assert gl.ops.abs(-jax.numpy.ones(2, "bfloat16")).tolist() == [1, 1]
    with pytest.raises(gl.Error, match=r"has the type float8_e5m2. Convert it"):
        gl.ops.abs(jax.numpy.ones(2, "float8_e5m2"))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_go_in_and_out_in_both_modes(jax, dtype):
    x = jax.numpy.arange(-3, 4).astype(dtype)
    ours = gl.to_jax(lambda x: (x * x, gl.ops.cast(x * x, dtype)))

    def theirs(x):
        return x.astype("float32") ** 2, (x.astype("float32") ** 2).astype(dtype)

    def results(fn):
        gradient = jax.grad(lambda x: sum(fn(x)).sum())
        second = jax.grad(lambda x: gradient(x).sum())
        return jax.tree.leaves(jax.jit(lambda: (jax.jvp(fn, [x], [x]), gradient(x), second(x)))())

    for got, expected in zip(results(ours), results(theirs), strict=True):
        assert (got.dtype, got.tolist()) == (expected.dtype, expected.tolist())


def test_bytes_are_multiplied_in_i32(jax):
    a, b = np.full((2, 40), 255, np.uint8), np.full((40, 3), -128, np.int8)
    assert jax.jit(gl.to_jax(gl.ops.matmul))(a, b).tolist() == [[255 * -128 * 40] * 3] * 2


def test_loops_and_branches(jax):
    def gradients(fn):
        def loss(rate, xs):
            last, ys = fn(rate, xs)
            return last * ys.sum()

        return jax.jit(jax.vmap(jax.value_and_grad(loss, (0, 1))))(X[:, 0], X - 0.5)

    theirs = gradients(lambda *xs: decayed(*xs, jax.lax.scan, jax.lax.cond))
    ours = gradients(gl.to_jax(lambda rate, xs: decayed(rate, xs)))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), ours, theirs)


def test_updates_leave_the_arrays_of_a_donating_function_alone(jax):
    with jax.enable_x64():
        args = list(map(jax.numpy.array, STATE_INPUTS))
        assert_updated(gl.to_jax(every_update)(*args))
    np.testing.assert_equal(list(map(np.asarray, args)), STATE_INPUTS)
