"""Results that take over the memory of arguments."""

import pickle

import numpy as np
import pytest

import gradloom as gl

X = np.arange(1600.0).reshape(40, 40)


def write(cache, t, row):
    return cache.at[t].set(row)


@pytest.mark.parametrize(
    "fn",
    [
        lambda a, b: (a.T + 1, b[::-1] * a),
        lambda a, b: (b, a),
        lambda a, b: (a, a @ b, a),
        lambda a, b: (a + b, a - b),
    ],
)
def test_a_result_is_right_however_its_donor_is_read(fn):
    a, b = X.copy(), X % 7
    expected = [y.copy() for y in fn(a, b)]
    results = gl.jit(fn, donate_argnums=(0, -1))(a, b=b)
    np.testing.assert_array_equal(results, expected)
    assert results[0] is a and results[1] is b


def test_a_state_is_updated_with_no_second_copy():
    def step(state, t):
        cache, mean, idle = state
        return cache.at[t].set(mean[0]), mean * 0.9 + cache[t], idle

    lowered = gl.jit(step, donate_argnums=0).lower((X, X, X), 0)
    assert lowered._compilation.program.arena_bytes < X.nbytes / 4
    cache, mean, idle = lowered.compile()((X.copy(), X + 1, X + 2), 3)
    np.testing.assert_array_equal(cache, np.where(X // 40 == 3, X[0] + 1, X))
    np.testing.assert_allclose([mean, idle], [(X + 1) * 0.9 + X[3], X + 2])


def test_an_array_that_cannot_be_written_over_is_refused():
    f, cache = pickle.loads(pickle.dumps(gl.jit(write, donate_argnums=0))), X.copy()
    assert f(cache, 0, X[0]) is cache
    for row in cache[39], cache[:, 1]:
        with pytest.raises(gl.Error, match="`cache` is donated, but it overlaps `row`"):
            f(cache, 0, row)
    cache.flags.writeable = False
    for frozen in cache, cache.T:
        with pytest.raises(gl.Error, match="`cache` is donated, but it is read-only"):
            f(frozen, 0, X[1])
    np.testing.assert_array_equal(cache, X)
    with pytest.raises(gl.Error, match="static"):
        gl.jit(write, 0, 0)


def test_exported_code_donates_at_any_size(tmp_path):
    spec = gl.Spec((gl.Dim("n", max=99), 40), "float64")
    gl.jit(write, donate_argnums=0).lower(spec, 0, X[0]).export(tmp_path / "put")
    assert "result == cache" in (tmp_path / "put.h").read_text()
    cache = X[:3].copy()
    assert gl.load_compiled(tmp_path / "put")(cache, -1, X[9]) is cache
    np.testing.assert_array_equal(cache, X[[0, 1, 9]])
