"""`Dim` and `Lowered.compile`, against NumPy at each size."""

import copy
import math
import pickle
import re

import numpy as np
import pytest

import gradloom as gl
from gradloom import ops

N = gl.Dim("n", max=200)
M = gl.Dim("m", max=40, min=0)


def random(*shape):
    return np.random.default_rng([*shape]).standard_normal(shape).astype(np.float32)


def compiled(fn, *shapes):
    return gl.jit(fn).lower(*map(gl.Spec, shapes)).compile()


def traced(fn, *shapes):
    return gl.jit(fn).lower(*map(gl.Spec, shapes)).text("graph")


def assert_close(actual, expected):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def test_one_compile_serves_every_size(compilations):
    product = ops.matmul.lower(gl.Spec((N, M)), gl.Spec((M, N))).compile()
    for n, m in [(1, 0), (1, 1), (7, 9), (33, 16), (200, 40), (7, 9)]:
        a, b = random(n, m), random(m, n)
        assert_close(product(a, b), a.astype(np.float64) @ b)
    assert len(compilations) == 1


def test_it_takes_what_lower_took_less_the_compile_time_arguments():
    def scaled(tree, axis, rate):
        return {"total": ops.sum(tree["x"], axis) * rate, "count": tree["x"].size}

    f = gl.jit(scaled, static_argnums=1).lower({"x": gl.Spec((N, 2))}, 1, 0.5).compile()
    result = f({"x": [[1.0, 2.0], [3.0, 5.0]]}, rate=2)
    assert result["total"].tolist() == [6, 16] and result["count"] == 4
    assert_close(f({"x": random(2, 9).T}, 1.0)["total"], random(2, 9).sum(0))


def test_fixed_shapes_compile_too():
    f = ops.sum.lower(gl.Spec((2, 3), "int64"), axis=0).compile()
    assert f([[1, 2, 3], [4, 5, 6]]).tolist() == [5, 7, 9]
    with pytest.raises(gl.Error, match=re.escape("was lowered for:\n  x: int64[2, 3]")):
        f(np.ones((3, 3), np.int64))


def test_a_training_step_takes_any_batch_size():
    def step(w, x, labels):
        return w - 0.1 * gl.grad(lambda w: ops.mean(ops.softmax_cross_entropy(x @ w, labels)))(w)

    w = random(12, 5)
    f = gl.jit(step).lower(w, gl.Spec((N, 12)), gl.Spec((N,), "int32")).compile()
    for n in (1, 13, 200):
        x, labels = random(n, 12), np.arange(n, dtype=np.int32) % 5
        p = np.exp(x.astype(np.float64) @ w)
        p = p / p.sum(1, keepdims=True) - np.eye(5)[labels]
        assert_close(f(w, x, labels), w - 0.1 * x.T @ p / n)


def cubes(x):
    return ops.sum(x**3) / x.shape[0]


@pytest.mark.parametrize(
    ("transformed", "expected"),
    [
        (gl.grad(gl.checkpoint(cubes)), lambda x: 3 * x**2 / len(x)),
        (lambda x: gl.jvp(cubes, (x,), (x,))[1], lambda x: 3 * np.mean(x**3)),
        (gl.vmap(gl.grad(lambda t: t**2)), lambda x: 2 * x),
        (gl.hessian(cubes), lambda x: np.diag(6 * x / len(x))),
        (lambda x: gl.vjp(ops.cumsum, x)[1](x)[0], lambda x: np.cumsum(x[::-1])[::-1]),
    ],
)
def test_transforms(transformed, expected):
    f = compiled(transformed, (N,))
    for n in (1, 21, 200):
        assert_close(f(random(n)), expected(random(n).astype(np.float64)))


def test_slices_are_pythons():
    keys = [np.s_[1:], np.s_[:-2], np.s_[::-3], np.s_[5:10], np.s_[-4:-1:2], np.s_[9:2:-1], -1]
    f = compiled(lambda x: [x[key] for key in keys] + [x[x.shape[0] // 2 :]], (N,))
    for n in (1, 2, 3, 6, 11, 200):
        x = random(n)
        expected = [x[key] for key in keys] + [x[n // 2 :]]
        assert [y.tolist() for y in f(x)] == [y.tolist() for y in expected]


def test_reshapes_merge_and_split_sizes():
    def weighted(x, flat):
        return ops.reshape(x, [-1]) * flat, ops.reshape(flat, x.shape[::-1]).T

    f = compiled(weighted, (N, M), (N * M,))
    for n, m in [(3, 0), (1, 1), (17, 9)]:
        x, flat = random(n, m), random(n * m)
        merged, split = f(x, flat)
        assert_close(merged, x.ravel() * flat)
        assert_close(split, flat.reshape(m, n).T)


def test_a_size_is_a_number():
    def numbers(x):
        n = x.shape[0]
        return x * n**-0.5 + 1 / n - n * 0.25 + np.float32(2) * n + np.int64(3) * n + x / N

    x = random(9)
    assert_close(compiled(numbers, (N,))(x), x / 3 + 1 / 9 - 2.25 + 18 + 27 + x / 9)


def test_a_size_meets_numpy_arrays():
    def masks(x):
        n, steps = x.shape[0], np.arange(4)
        return steps < n, n >= steps, steps == n, n != steps, steps / n, N / n

    *actual, ratio = compiled(masks, (N,))(random(2))
    steps = np.arange(4)
    expected = steps < 2, steps <= 2, steps == 2, steps != 2, steps / 2
    assert [a.tolist() for a in actual] == [e.tolist() for e in expected] and ratio == 1


def test_a_size_that_outlives_its_trace_is_a_plain_one():
    kept = []
    traced(lambda x: kept.append(x.shape[0]), (N,))
    assert gl.Spec((kept[0] + 1,)) == gl.Spec((N + 1,))
    for divisor in (0, kept[0] - 2):
        with pytest.raises(gl.Error, match="may be 0 or less"):
            kept[0] // divisor


def test_a_long_sum_is_as_accurate_as_at_a_fixed_size():
    total = ops.sum.lower(gl.Spec((gl.Dim("n", 1 << 22, min=0, typical=10),))).compile()
    for n in (0, 3, 1 << 22):
        assert total(np.full(n, 0.1, np.float32)) == pytest.approx(n * 0.1, rel=1e-6)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (
            [(402,), (201,)],
            "axis 0 of `a` has the size 402, so `n` is 201, but it must be at most 200",
        ),
        ([(0,), (0,)], "`n` is 0, but it must be at least 1"),
        ([(7,), (3,)], "the size 7, which is not 2 * n for any whole `n`"),
        ([(6,), (4,)], "`b` has the size 4, but must be n = 3\n`n` is 3, as axis 0 of `a` has"),
        ([(6, 1), (3,)], "was lowered for:\n  a: float32[2 * n], b: float32[n]"),
    ],
)
def test_sizes_that_do_not_fit(shapes, message):
    f = compiled(lambda a, b: a[::2] + b, (2 * N,), (N,))
    with pytest.raises(gl.Error, match=re.escape(message)):
        f(*(random(*shape) for shape in shapes))


@pytest.mark.parametrize(
    ("fn", "good", "bad", "message"),
    [
        (lambda a, b: a + b, (3, 3), (3, 1), "the shapes [n] and [m] do not broadcast"),
        (lambda a, b: a @ b, (3, 3), (4, 3), "has n columns, but `b` of shape [m] has m rows"),
        (lambda a, b: b[2], (1, 3), (1, 2), "index 2 is out of range for an axis of size m"),
        (lambda a, b: ops.reshape(a, [-1, 2]), (4, 0), (5, 0), "does not fit `shape` [-1, 2]"),
        (gl.vmap(lambda a, b: a * b), (2, 2), (2, 5), "`a` has n items, but `b` has m"),
    ],
)
def test_what_the_bounds_do_not_decide_is_checked_at_each_call(fn, good, bad, message):
    f = compiled(fn, (N,), (M,))
    with pytest.raises(gl.Error, match=re.escape(message)) as raised:
        f(*map(random, bad))
    assert f"In this call, n = {bad[0]}, m = {bad[1]}." in str(raised.value)
    assert_close(f(*map(random, good)), gl.jit(fn)(*map(random, good)))


def test_what_the_bounds_decide_is_a_bool():
    def fn(x):
        n = x.shape[0]
        assert n and n > 0 and n <= 200 and n != 201 and n < math.inf and n // 2 < n
        assert x.shape == (N, 3) and n + 1 > N and 2 * n // 2 == n and n - n == 0
        return x

    assert "require" not in traced(fn, (N, 3))


@pytest.mark.parametrize(
    "question",
    [
        lambda x: x.shape[0] > 5,
        lambda x: x.shape[0] == 1,
        lambda x: x.shape == (7,),
        lambda x: x.shape[0] < 2.5,
        lambda x: bool(x.shape[0] - 1),
        lambda x: range(x.shape[0]),
        lambda x: math.sqrt(x.size),
        lambda x: np.zeros(x.shape),
        lambda x: min(x.shape[0], 10),
        lambda x: x[: x.shape[0] - 3],
        lambda x: x.shape[0] == np.array(3),
        lambda x: x.shape[0] in {3, 4},
        lambda x: {(3,): 2.0}.get(x.shape),
        lambda x: [0] * x.shape[0],
        lambda x: np.sqrt(x.shape[0]),
        lambda x: round(x.shape[0]),
        lambda x: x.shape[0] >> 1,
        lambda x: f"{x.shape[0]:d}",
        len,
        list,
        ops.unstack,
    ],
)
def test_nothing_is_guessed(question):
    with pytest.raises(gl.Error, match="`n` may be anything from 1 to 200"):
        traced(question, (N,))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gl.Dim("a b", 5), "`name` must be an identifier"),
        (lambda: gl.Dim("n", 5.0), "`max` must be an int"),
        (lambda: gl.Dim("n", 5, min=-1), "`min` must be an int from 0"),
        (lambda: gl.Dim("n", 5, min=5), "never varies, write 5 itself"),
        (lambda: gl.Dim("n", 5, typical=6), "`typical` must be an int from 1 to 5"),
        (lambda: gl.Spec((N - 2,)), "negative size, got (n - 2,), where `n` may be"),
        (lambda: 2 / N, "`/` of 2 and n is not a size"),
        (lambda: traced(lambda x: x.shape[0] * 10**30, (N,)), "more than 64 bits"),
        (lambda: N // M, "which may be 0"),
        (lambda: traced(abs, (N, gl.Dim("n", 9))), "two Dims are called `n`"),
        (lambda: traced(abs, (N // 2,)), "would not tell what `n` is"),
        (lambda: traced(abs, (N + M,)), "would not tell what"),
        (lambda: traced(lambda x: x * M, (N,)), "`m` is not the size of any argument"),
        (lambda: ops.one_hot([1], depth=N), "`n` is not the size of any argument"),
        (lambda: gl.jit(abs).lower(N), "belongs in the shape of a Spec"),
        (lambda: traced(abs, (gl.Dim("a", 1 << 30),) * 2), "too large"),
    ],
)
def test_misuse(make, message):
    with pytest.raises(gl.Error, match=re.escape(message)):
        make()


def test_a_spec_with_dims_is_a_value():
    spec = gl.Spec((32 * N + 1, M, 3))
    assert spec == pickle.loads(pickle.dumps(spec)) == copy.deepcopy(spec) != gl.Spec((33, M, 3))
    assert len({spec, gl.Spec((N * 32 + 1, gl.Dim("m", 40, 0), 3))}) == 1
    assert repr(spec.shape) == "(32 * n + 1, m, 3)" and gl.Dim("n", 512).typical == 64
