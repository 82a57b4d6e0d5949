"""Graphs whose size once made a compile take exponential or quadratic time."""

import os

import numpy as np
import pytest
from runtime_programs import run_script

import gradloom as gl


@pytest.mark.slow
def test_ten_thousand_ops_and_their_gradient():
    steps = 5000 if os.environ.get("GRADLOOM_LONG_TESTS") else 500

    def settle(x):
        state = x
        for _ in range(steps):
            state = gl.ops.tanh(state) + x
        return gl.ops.sum(state)

    x = np.array([0.01, -0.3, 2.0])
    state, slope = x, np.ones(3)
    for _ in range(steps):
        state, slope = np.tanh(state) + x, slope / np.cosh(state) ** 2 + 1
    value, gradient = gl.jit(gl.value_and_grad(settle))(x)
    np.testing.assert_allclose(value, state.sum(), rtol=1e-10)
    np.testing.assert_allclose(gradient, slope, rtol=1e-10)


def test_a_long_chain_of_reshapes_and_transposes():
    def shuffled(x, reshape):
        for shape in [(6, 35), (10, 21), (14, 15)] * 15:
            x = reshape(reshape(x, shape).T, (210,))
        return x

    x = np.arange(210, dtype=np.float32)
    actual = gl.jit(lambda x: shuffled(x, gl.ops.reshape))(x)
    np.testing.assert_array_equal(actual, shuffled(x, np.reshape))


@pytest.mark.parametrize(
    ("step", "depth"), [("a // 2 + a // 3 - a % 5", 40), ("a * 7 // 3 % 1009", 300)]
)
def test_deeply_nested_divisions_of_an_index(step, depth):
    lines = ["def nested(a0):"]
    lines += [f"    a{k + 1} = {step.replace('a', f'a{k}')}" for k in range(depth)]
    lines += [f"    return a{depth}", "op f() -> y:", "    y[i in 1000] = nested(i * 1000)"]
    expected = np.arange(1000) * 1000
    for _ in range(depth):
        expected = eval(step, {"a": expected})
    np.testing.assert_array_equal(gl.loads("\n".join(lines)).f(), expected)


def test_a_program_in_several_modules_survives_the_cache_and_forks(tmp_path):
    script = f"""
        import signal, threading
        import gradloom as gl
        from gradloom._native import code_cache
        from gradloom.runtime import llvm

        os.environ["GRADLOOM_CACHE_DIR"] = {str(tmp_path)!r}
        code_cache.own_digest = lambda: "sources"
        counts, object_codes = [], llvm.object_codes

        def counted(*arguments):
            counts.append(len(objects := object_codes(*arguments)))
            return objects

        def products(x, weights):
            for w in weights:
                x = x @ w + gl.ops.min(x)  # adds 0, and keeps the products in separate kernels
            return x

        def check(first):
            sizes = range(first, first + 140, 20)
            weights = [np.eye(a, a + 20, dtype=np.float32) for a in sizes]
            x = np.arange(99 * first, dtype=np.float32).reshape(99, first)
            assert (gl.jit(products)(x, weights)[:, :first] == x).all()

        llvm.object_codes = counted
        check(101), check(101)
        assert len(counts) == 1 and counts[0] > 2, counts

        compiler = threading.Thread(target=lambda: [check(first) for first in (103, 105)])
        compiler.start()
        while compiler.is_alive():
            if os.fork() == 0:
                signal.alarm(60)
                os._exit(int(gl.jit(abs)(-1) != 1))
            assert os.wait()[1] == 0
        print(len(counts))
    """
    assert run_script(script) == "3"
