"""The counter-based generators. Seeds are fixed, so no statistical test here is flaky."""

import os
import subprocess
import sys
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gradloom as gl
from gradloom import ops

SIZE = 1 << 18
SIGNIFICANCE = 1e-4
FLOATS = ["float32", "float64"]


def assert_jointly_uniform(a, b):
    counts, _, _ = np.histogram2d(a, b, bins=32, range=[[0, 1], [0, 1]])
    # Counts that are too even betray a pattern as well.
    assert SIGNIFICANCE < stats.chisquare(counts.ravel()).pvalue < 1 - SIGNIFICANCE


@pytest.mark.parametrize("dtype", FLOATS)
def test_distributions(dtype):
    uniform = ops.random_uniform([SIZE], 0, -2, 6, dtype)
    normal = ops.random_normal([SIZE], 0, 3, 0.5, dtype)
    assert uniform.dtype == normal.dtype == dtype
    assert stats.kstest(uniform, stats.uniform(-2, 8).cdf).pvalue > SIGNIFICANCE
    assert stats.kstest(normal, stats.norm(3, 0.5).cdf).pvalue > SIGNIFICANCE
    assert_jointly_uniform((uniform + 2) / 8, stats.norm(3, 0.5).cdf(normal))


@pytest.mark.parametrize(("dtype", "bits"), [("float32", 24), ("float64", 53)])
def test_positions_are_unrelated_in_their_high_and_low_bits(dtype, bits):
    high = ops.random_uniform([SIZE], 1, dtype=dtype).astype(float)
    low = high * 2.0 ** (bits - 5) % 1
    assert_jointly_uniform(high, low)
    for lag in [1, 2, 16, 1024, SIZE // 2]:
        for draws in (high, low):
            assert_jointly_uniform(*draws.reshape(-1, 2, lag).swapaxes(0, 1).reshape(2, -1))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("other", [1, 2, -1, 2**31, 2**32, -(2**63)])
def test_neighbouring_seeds_are_unrelated_at_any_shift(dtype, other):
    a, b = (ops.random_uniform([SIZE], np.int64(seed), dtype=dtype) for seed in (0, other))
    assert_jointly_uniform(a, b)
    covariances = np.fft.irfft(np.fft.rfft(a - 0.5) * np.fft.rfft(b - 0.5).conj())
    assert abs(covariances).max() < 6 * np.sqrt(SIZE) / 12


def test_one_position_is_uniform_across_seeds():
    draws = np.array([ops.random_uniform([2], seed) for seed in range(20_000)])
    assert_jointly_uniform(draws[:, 0], draws[:, 1])
    assert_jointly_uniform(draws[::2, 0], draws[1::2, 0])


def test_a_number_depends_on_its_position_and_not_on_the_shape():
    flat = ops.random_uniform([200], 5)
    for shape in [[], [0, 3], [3, 5, 7]]:
        want = flat[: np.prod(shape, dtype=int)].reshape(shape)
        assert_array_equal(ops.random_uniform(shape, 5), want, strict=True)


@pytest.mark.parametrize("threads", ["1", "3"])
def test_any_number_of_threads_draws_the_same(threads):
    draw = f"gl.ops.random_normal([{SIZE}], 9)"
    program = f"import zlib, gradloom as gl; print(zlib.crc32({draw}))"
    environment = {**os.environ, "GRADLOOM_NUM_THREADS": threads}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment)
    assert int(printed) == zlib.crc32(ops.random_normal([SIZE], 9))


def test_rounding_never_reaches_the_upper_bound():
    assert set(ops.random_uniform([1000], 0, 2**23, 2**23 + 2)) == {2**23, 2**23 + 1}


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integers_are_uniform(dtype):
    draws = ops.random_uniform([SIZE], 0, -3, 4, dtype)
    values, counts = np.unique(draws, return_counts=True)
    assert_array_equal(values, np.arange(-3, 4, dtype=dtype), strict=True)
    assert stats.chisquare(counts).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("dtype", FLOATS)
def test_dropout_scales_what_it_keeps_and_its_gradient_drops_the_same(dtype):
    @gl.jit
    def both(x, seed):
        y, pull = gl.vjp(lambda x: ops.dropout(x, 0.2, seed), x)
        return y, pull(ops.ones_like(y))[0]

    x = np.linspace(1, 2, SIZE, dtype=dtype)
    (y, dx), (next_y, _) = both(x, 7), both(x, 8)
    kept = y != 0
    assert_allclose(y, kept * x * 1.25, rtol=1e-7)
    assert_array_equal(dx, kept * 1.25)
    assert stats.binomtest(kept.sum(), SIZE, 0.8).pvalue > SIGNIFICANCE
    assert stats.binomtest(np.sum(kept & (next_y != 0)), SIZE, 0.64).pvalue > SIGNIFICANCE


def test_dropout_at_the_ends_of_its_range():
    x = np.float32([1, -2, np.inf, np.nan])
    assert_array_equal(ops.dropout(x, 0, 1), x)
    assert_array_equal(ops.dropout(x, 1, 1), [0, 0, 0, 0])
    assert_array_equal(gl.grad(lambda x: ops.sum(ops.dropout(x, 1, 1)))(x), [0, 0, 0, 0])


@pytest.mark.parametrize(
    ("name", "args", "cause"),
    [
        ("random_uniform", [[-1], 0], "`shape` must be a list of sizes"),
        ("random_uniform", [[2], 0.5], "`seed` must be i64"),
        ("random_uniform", [[2], 0, 1, 1], "`minval`, 1, must be below `maxval`"),
        ("random_uniform", [[2], 0, 0, np.inf], "`maxval` must be within"),
        ("random_uniform", [[2], 0, 0, 2.5, "int32"], "`maxval` must be ints"),
        ("random_uniform", [[2], 0, 0, 1, "bool"], "`dtype` must be a type of numbers"),
        ("random_normal", [[2], 0, 0, -1], "`std_dev` must be at least 0"),
        ("random_normal", [[2], 0, 0, 1, "int32"], "`dtype` must be f32 or f64"),
        ("dropout", [np.ones(2), 1.5, 0], "`rate` must be a number from 0 to 1"),
    ],
)
def test_refusals_name_the_op_the_argument_and_the_cause(name, args, cause):
    with pytest.raises(gl.Error, match=f"{name}: .*{cause}"):
        getattr(ops, name)(*args)
