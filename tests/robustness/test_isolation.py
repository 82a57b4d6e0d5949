"""What a caller holds never changes, and what a caller changes cannot mislead us."""

import itertools
import pickle

import numpy as np
import pytest
from runtime_programs import run_script

import gradloom as gl

VIEWS = {
    "slice": lambda y: y[1::2],
    "transpose": lambda y: y.reshape(2, -1).T,
    "memoryview": memoryview,
    "frombuffer": lambda y: np.frombuffer(y.data, y.dtype),
    "dlpack": np.from_dlpack,
    "pickle": lambda y: pickle.loads(pickle.dumps(y)),
    "pickle buffer": pickle.PickleBuffer,
    "torch": lambda y: pytest.importorskip("torch").from_numpy(y),
    "torch dlpack": lambda y: pytest.importorskip("torch").from_dlpack(y),
}


@pytest.mark.parametrize("size", [4, 100_000])
@pytest.mark.parametrize("view", VIEWS)
def test_a_view_outlives_its_result_and_later_calls(view, size):
    kept = VIEWS[view](gl.ops.abs(np.full(size, -1.0)))
    for _ in range(4):
        assert (gl.ops.abs(np.full(size, -2.0)) == 2).all()
    assert (np.asarray(kept) == 1).all()


@pytest.mark.parametrize("run", [gl.jit, lambda fn: lambda x: gl.vjp(fn, x)[0]])
def test_results_share_no_memory_with_anything(run):
    x, closed_over = np.ones(1000), np.ones(1000)

    def function(x):
        y = x + 0
        return x, x, x[:], y, y, y.T, closed_over, closed_over, gl.jit(abs)(closed_over)

    call = run(function)
    arrays = [x, closed_over, *call(x), *call(x)]
    assert not any(itertools.starmap(np.shares_memory, itertools.combinations(arrays, 2)))


def test_a_pullback_is_untouched_by_changes_to_all_that_it_saw_or_gave():
    x, ids, scale = np.zeros(1000), np.arange(1000) // 2, np.full(1000, 3.0)

    def function(x, ids):
        y = gl.ops.exp(x)  # its gradient needs its own result
        return y, gl.ops.gather(y * x, ids) * scale

    results, pull = gl.vjp(function, x, ids)
    cotangent = np.ones(1000), np.ones(1000)
    for array in (x, ids, scale, *results, pull(cotangent)[0]):
        array[:] = 7
    assert pull(cotangent)[0].tolist() == [7] * 500 + [1] * 500


def test_a_gradient_of_a_jitted_function_reads_its_closure_anew():
    scale = np.array(2.0)
    scaled = gl.jit(lambda x: x * scale)
    assert scaled(1.0) == 2
    scale[()] = 3
    value, pull = gl.vjp(scaled, 1.0)
    assert (scaled(1.0), value, pull(1.0)) == (2, 3, (3,))


def test_another_thread_may_spoil_indices_and_try_to_resize_them():
    run_script("""
        import threading
        from contextlib import suppress
        import gradloom as gl

        def spoil():
            while True:
                for value in (2**40, 0, -(2**62), 0, 0):
                    ids[::1000] = value
                with suppress(ValueError):  # NumPy refuses while a call holds the array
                    ids.resize(1)

        both = gl.jit(gl.value_and_grad(lambda x, ids: gl.ops.sum(gl.ops.gather(x, ids))))
        x, ids = np.ones(50, np.float32), np.zeros(200_000, np.int64)
        arguments = x, ids
        both(*arguments)
        sys.setswitchinterval(1e-5)
        threading.Thread(target=spoil, daemon=True).start()
        for _ in range(300):
            with suppress(gl.Error):
                total, gradient = both(*arguments)
                assert 199_800 <= total <= 200_000 and not gradient[1:].any()
    """)
