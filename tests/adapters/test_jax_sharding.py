"""`to_jax` on a mesh of devices, against the same function in JAX."""

import functools

import numpy as np
import pytest

import gradloom as gl

W, X = np.float32([0.3, 0.5]), np.arange(8, dtype=np.float32).reshape(4, 2) / 5


@pytest.fixture
def agrees(jax):
    """Takes a function of a loss. Both losses use two results, one of them of `w` alone."""

    def loss_of(pair):
        def loss(w, x):
            wave, square = pair(w, x)
            return (wave * wave + square * x).sum()

        return loss

    def check(compute):
        got = compute(loss_of(_adapted()))
        expected = compute(loss_of(lambda w, x: (jax.numpy.sin(w * x), w * w)))
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), got, expected)

    return check


@functools.cache
def _adapted():
    return gl.to_jax(lambda w, x: (gl.ops.sin(w * x), w * w))


def test_the_gradient_of_a_replicated_weight_is_summed(jax):
    mul, split = gl.to_jax(gl.ops.mul), jax.P("i")
    mesh = jax.make_mesh((2,), ("i",), (jax.sharding.AxisType.Auto,))

    @jax.shard_map(mesh=mesh, in_specs=(jax.P(), split), out_specs=jax.P())
    def total(w, x):
        return jax.lax.psum(mul(w, x).sum(), "i")

    assert jax.grad(total)(np.float32([1]), np.float32([1, 10])).tolist() == [11]


@pytest.mark.parametrize("check_vma", [True, False])
def test_both_modes_of_a_shard_map_over_two_axes(jax, agrees, check_vma):
    mesh = jax.make_mesh((2, 2), ("i", "j"), (jax.sharding.AxisType.Auto,) * 2)
    specs = {"in_specs": (jax.P("j"), jax.P("i", "j")), "out_specs": jax.P()}

    def derivatives(loss):
        @jax.shard_map(mesh=mesh, check_vma=check_vma, **specs)
        def total(w, x):
            return jax.lax.psum(loss(w, x), ("i", "j"))

        return jax.jit(lambda *xs: (jax.grad(total, (0, 1))(*xs), jax.jacfwd(total)(*xs)))(W, X)

    agrees(derivatives)


def test_gradients_on_an_explicit_mesh(jax, agrees):
    def gradients(loss):
        def of_rows(w, x):
            return jax.vmap(loss, (None, 0))(w, x).sum()

        both = jax.jit(lambda *xs: [jax.grad(f, (0, 1))(*xs) for f in (loss, of_rows)])
        return both(W, jax.device_put(X, jax.P("i")))

    with jax.set_mesh(jax.make_mesh((2,), ("i",), (jax.sharding.AxisType.Explicit,))):
        agrees(gradients)


def test_an_unreduced_sum_is_refused(jax):
    with jax.set_mesh(jax.make_mesh((2,), ("i",), (jax.sharding.AxisType.Explicit,))):

        @jax.shard_map(in_specs=jax.P("i"), out_specs=jax.P())
        def partial_sums(x):
            return _adapted()(W, jax.lax.pcast(x, "i", to="unreduced"))

        with pytest.raises(gl.Error, match="an argument is an unreduced sum"):
            jax.jit(partial_sums)(jax.device_put(X, jax.P("i")))
