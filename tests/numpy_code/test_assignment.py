"""Indexing, views and assignment: the result is NumPy's, or a refusal."""

import copy
import warnings

import numpy as np
import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy_code.calls import words
from numpy_code.tracing import IS_LONG, interpreted, leaves

import gradloom as gl

X = np.arange(12.0).reshape(3, 4)
SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4)
seeded = settings(
    max_examples=2000 if IS_LONG else 150, deadline=None, derandomize=True, database=None
)


def counting(shape, first=1.0):
    return first + np.arange(np.prod(shape, dtype=int)).reshape(shape)


@st.composite
def keys(draw, shape):
    """Integers, slices, arrays and masks, mixed. NumPy may refuse some."""
    parts, axis = [], 0
    common = draw(st.sampled_from([(), (2,), (3,), (2, 1), (0,)]))
    while axis < len(shape):
        size = shape[axis]
        kind = draw(
            st.sampled_from(["slice"] * 3 + ["int", "array", "array", "mask", "new", "..."])
        )
        if kind == "new":
            parts.append(None)
        elif kind == "..." and not any(part is ... for part in parts):
            parts.append(...)
            axis += draw(st.integers(0, len(shape) - axis))
        elif kind == "mask":
            parts.append(draw(arrays.arrays(bool, shape[axis : axis + draw(st.integers(1, 2))])))
            axis += parts[-1].ndim
        else:
            places = st.integers(-size, size - 1) if size else None
            own = common[draw(st.integers(0, 1)) :]
            if places is None or kind not in ("int", "array"):
                parts.append(draw(st.slices(size)))
            else:
                parts.append(
                    draw(places if kind == "int" else arrays.arrays(int, own, elements=places))
                )
            axis += 1
    return tuple(parts)


def with_traced(key, kinds):
    """The arrays of those kinds in it, and what makes the key again from them."""
    places = [k for k, p in enumerate(key) if isinstance(p, np.ndarray) and p.dtype.kind in kinds]

    def rebuilt(given):
        return tuple(dict(zip(places, given)).get(k, part) for k, part in enumerate(key))

    return [key[k] for k in places], rebuilt


def assert_as_numpy(function, *arguments):
    expected = leaves(function(*copy.deepcopy(arguments)))
    for actual, wanted in zip(interpreted(function, *arguments), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


@seeded
@given(st.data(), SHAPES, st.sampled_from(["", "i"]))
def test_indexing_follows_numpy(data, shape, traced):
    x, key = np.asarray(counting(shape)), data.draw(keys(shape))
    indices, rebuilt = with_traced(key, traced)
    try:
        x[key]
    except IndexError:
        with pytest.raises(gl.Error):
            interpreted(lambda x, *given: x[rebuilt(given)], x, *indices)
    else:
        assert_as_numpy(lambda x, *given: x[rebuilt(given)], x, *indices)


@seeded
@given(st.data(), SHAPES, st.sampled_from(["", "i", "ib"]), st.booleans())
def test_assignment_follows_numpy(data, shape, traced, is_augmented):
    x, key = np.asarray(counting(shape)), data.draw(keys(shape))
    indices, rebuilt = with_traced(key, traced)

    def function(x, values, *given):
        b = x.copy()
        if is_augmented:
            b[rebuilt(given)] *= values
        else:
            b[rebuilt(given)] = values
        return b

    try:
        selected = np.shape(x[key])
        own = [data.draw(st.sampled_from([1, size])) for size in selected]
        values = np.asarray(counting(own[data.draw(st.integers(0, len(own))) :], 100.0))
        function(x, values, *indices)
    except (IndexError, TypeError):
        return
    try:
        assert_as_numpy(function, x, values, *indices)
    except gl.Error as error:
        assert any(index.dtype == bool for index in indices)
        assert "traced mask" in str(error)


VIEWS = [
    *words("a[1:] a[::-1] a[0,...] a[...,::2] a[None] a.T a[[0]] a.copy() +a a*2 a.squeeze()"),
    *words("a.ravel() a.flatten() a.reshape(-1) a.reshape(1,-1) a.reshape(a.shape[::-1]) a.real"),
    "a.reshape(-1,order='F')",
    "a.ravel('F')",
    "a.astype(float,copy=False)",
    "a.astype(float)",
    "a.swapaxes(0,-1)",
    "np.copy(a)",
    "np.diff(a,0)",
    "np.flip(a)",
    "np.roll(a,0)",
    "np.atleast_2d(a)",
    "np.array_split(a,2)[0]",
    "np.asarray(a,like=a)",
    "np.ascontiguousarray(a,like=a)",
    "np.broadcast_to(a,a.shape)",
    "np.einsum('...->...',a)",
    "np.zeros_like(a)",
    "np.ones(a.shape,order='F',like=a)",
]
WRITES = [
    "a[...]=a+c",
    "a[0]=c",
    "a[...,-1]*=c",
    "a[a>5]=c",
    "a[::-1]=a",
    "a.fill(c)",
    "a.flat[0]=c",
    "a.flat=c,1",
    "a.real*=c",
]


@seeded
@given(
    st.lists(
        st.tuples(st.integers(0, 9), st.sampled_from(VIEWS) | st.sampled_from(WRITES)),
        min_size=3,
        max_size=9,
    ),
    st.sampled_from("CF"),
)
def test_no_sequence_of_views_and_writes_differs_from_numpy(steps, order):
    def run(x, steps):
        made = [x.copy(), x + 0]
        for number, (which, step) in enumerate(steps):
            names = {"np": np, "a": made[-1 - which % len(made)], "c": 2.0 + number}
            if step in VIEWS:
                made.append(eval(step, names))
            else:
                exec(step, names)
        return made

    possible = []
    for step in steps:
        try:
            if all(isinstance(a, np.ndarray) for a in run(X, [*possible, step])):
                possible.append(step)
        except (IndexError, ValueError):
            continue
    try:
        actual = interpreted(lambda x: run(x, possible), X)
    except gl.Error as error:
        event("refused")
        assert "cannot tell whether" in str(error)
    else:
        for ours, theirs in zip(actual, run(np.array(X, order=order), possible), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


def jacobi(u):
    u = u.copy()
    inner = u[1:-1]
    for _ in range(3):
        inner[:] = (u[:-2] + u[2:]) / 2
        u[0] *= 2
    u.reshape(-1)[::5] -= 1
    u[u > 9] = 0
    u[[0, 2, 0], [1, 3, 1]] = u[1, :3]
    return u, inner


def test_writes_compile_and_have_gradients():
    x = X**1.5 / 7
    for actual, expected in zip(gl.jit(jacobi)(x), jacobi(x)):
        np.testing.assert_allclose(actual, expected)
    gl.check_grads(jacobi, [x])


def test_a_result_that_is_a_view_has_the_gradient_of_later_writes():
    def loss(x):
        b = x.copy()
        corner = b[0, 0, ...]
        b[0] = b[1] * 3
        return corner

    np.testing.assert_array_equal(gl.grad(loss)(X), 3 * (X == 4))


def test_a_pullback_is_that_of_the_result_before_it_was_written_to():
    def function(x):
        y, pull = gl.vjp(np.square, x)
        y[0] = 0
        return pull(np.ones_like(y))

    np.testing.assert_array_equal(*interpreted(function, X), 2 * X)


def test_a_loop_writes_to_a_copy_of_its_carry():
    def step(i, b):
        b = b.copy()
        b[i][1:] += b[i - 1, :-1]
        return b

    np.testing.assert_array_equal(gl.fori_loop(1, 3, step, X), step(2, step(1, X)))


def test_values_are_converted_as_numpy_converts_them():
    def function(x):
        b, flags = x.astype(int), x > 5
        b[0] = x[1] / -3
        b[1, 1] += 0.75
        flags[0] = x[0]
        flags[1] += flags[0]
        b.flat[7:] = x[2, :2]
        return b, flags

    assert_as_numpy(function, X)


def written(statement):
    def function(x):
        exec(statement, {"np": np, "gl": gl, "x": x, "b": x.copy(), "put": np.put})
        return x

    return function


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("x[0] = 1", "never written to"),
        ("x.T[1:][0] += 1", "never written to"),
        ("x.ravel()[0] = 1", "never written to"),
        ("np.exp(x, out=x)", "never written to"),
        ("gl.jit(lambda a: a.fill(0))(b)", "never written to"),
        ("gl.grad(lambda a: a.fill(0))(b)", "never written to"),
        ("gl.fori_loop(0, 2, lambda i, a: a.fill(0), b)", "never written to"),
        ("gl.fori_loop(0, 2, lambda i, a: b[0].fill(0), 0)", "array from outside"),
        ("gl.cond(x[0, 0] > 0, lambda: b.fill(0), lambda: None)", "array from outside"),
        ("np.diagonal(b)[0] = 1", "read-only"),
        ("d = np.diagonal(b); b[0] = 1; d + 1", "cannot tell whether"),
        ("b = x * 2; b.ravel()[0] = 1; b + 1", "cannot tell whether"),
        ("b[x > 0] = x[0]", "how many values"),
        ("b[x > 0] *= 2", "shape of `x[mask]`"),
        ("b[x[0] > 0] = 1", "does not fit"),
        ("b[(x > 0) * (x < 2)] = 1", "Combine masks with `&`"),
        ("b.shape = 4, 3", "Use `.reshape`"),
        ("b[0] = x", "do not broadcast"),
        ("b = b.astype(int); b[0] *= 0.5", "cannot be updated in place"),
        ("np.zeros(3)[0] = x[0, 0]", "np.zeros_like(x)"),
        ("np.zeros(4)[:] = x[0]", "like=x"),
        ("a = np.zeros(4); a += x[0]", "a = a + x"),
        ("np.add.at(np.zeros(4), [0], x[0, 0])", "cannot hold traced values"),
    ],
)
def test_a_write_that_could_differ_is_refused(statement, message):
    with pytest.raises(gl.Error) as caught:
        interpreted(written(statement), X)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    "statement",
    [
        "v = b[0]\nv += 1\nb.sum()",
        "v = b.T[1:]\nb *= 2\nv + 1",
        "v = x[0]\nv -= 1",
        "for w in [x, b]:\n    w -= 1",
        "def step(u):\n    u += 1\n    u *= 2\nstep(b)\nb.sum()",
    ],
)
def test_rebinding_warns_if_numpy_would_have_changed_what_is_read_afterwards(statement):
    with pytest.warns(RuntimeWarning, match="gives the name a new traced array") as caught:
        interpreted(written(statement), X)
    assert [warning.lineno for warning in caught] == [2]


@pytest.mark.parametrize(
    "statement",
    [
        "b[1:] += 1; b.sum()",
        "v = b[0]; v += 1; v *= 2; b[0] = v; b.sum()",
        "v = b[0]; v += 1; v.sum()",
        "v = b[0, 0]; v += 1; b.sum()",
        "v = b[[0]]; v += 1; b.sum()",
        "v, w = b[:2]; v += 1; w.sum()",
        "h = x; h += 1; h + x",
        "h = b; h += 1; h *= 2; h = b + h; b.sum()",
    ],
)
def test_other_rebinding_is_silent_and_leaves_the_old_array(statement):
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(*interpreted(written(statement), X), X)
