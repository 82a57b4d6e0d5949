"""The same questions, put to every op of the library."""

import math
import re

import numpy as np
import pytest
from library.samples import SAMPLES
from library.samples.record import LARGE, SMALL, Draw
from reference.agreement import graph_of
from reference.interpreter import interpret
from reference.transforms import as_tuple, with_gradients

import gradloom as gl

# Relative to the largest element, as sums may be reordered.
TOLERANCES = {np.dtype(np.float32): 2e-5, np.dtype(np.float64): 1e-12}
# A kernel that touches this many bytes of one buffer has work for several tasks.
BULK_BYTES = 1 << 20
STEP = 1e-6  # of a central difference in f64


class Call:
    """A sample at one size and type, as a function of its arrays alone."""

    def __init__(self, sample, sizes, dtype, seed=0):
        self.sample = sample
        self.arguments = sample.arguments(Draw(sizes, dtype, seed))
        self.result_type = np.dtype(sample.result or dtype)
        self.arrays = []
        self._map_arrays(self.arrays.append)

    def __call__(self, *arrays):
        remaining = iter(arrays)
        return as_tuple(self.sample(*self._map_arrays(lambda _: next(remaining))))

    def expected(self):
        if self.sample.reference is None:
            return interpret(graph_of(self, self.arrays), self.arrays)
        widened = self._map_arrays(lambda x: x.astype(np.float64) if is_float(x) else x)
        results = as_tuple(self.sample.reference(*widened))
        return [np.asarray(result).astype(self.result_type) for result in results]

    def _map_arrays(self, function):
        return gl.tree_map(lambda x: function(x) if type(x) is np.ndarray else x, self.arguments)


def is_float(array):
    return array.dtype.kind == "f"


def put(values, place, value):
    return [*values[:place], value, *values[place + 1 :]]


def is_differentiable(sample):
    call = Call(sample, SMALL, np.float64)
    return call.result_type.kind == "f" and any(map(is_float, call.arrays))


def has_several_floats(sample):
    return sum(map(is_float, Call(sample, SMALL, np.float64).arrays)) > 1


def for_each(condition=lambda sample: True):
    return pytest.mark.parametrize("sample", list(filter(condition, SAMPLES)), ids=lambda s: s.name)


def assert_agree(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        if is_float(wanted):
            assert np.abs(result - wanted).max() <= TOLERANCES[wanted.dtype] * np.abs(wanted).max()
        else:
            np.testing.assert_array_equal(result, wanted)


def scattered(array):
    """The same values in column-major order, backwards and with gaps."""
    spacious = np.zeros([2 * size for size in array.shape], array.dtype, order="F")
    view = spacious[(*[slice(None, None, -2)] * array.ndim, ...)]
    view[...] = array
    return view


def is_brief(kernel):
    """Whether it takes so few steps that it can only sample a large buffer."""
    extents = re.findall(r"^ *(?:parallel )?for \S+ in (.*):$", kernel, re.MULTILINE)
    counts = [re.fullmatch(r"0\.\.(\d+)", extent) for extent in extents]
    return all(counts) and math.prod(int(count[1]) for count in counts) < 100


def assert_no_stragglers(loops):
    """Some kernel uses vectors and threads, and so does each that walks a large buffer."""
    program, *kernels = loops.split("\nkernel ")
    bulky = {
        name
        for name, bits, shape in re.findall(r"([\w.]+): (?:bool|[fi](\d+))\[([\d, ]+)]", program)
        if int(bits or 8) // 8 * math.prod(map(int, shape.split(","))) >= BULK_BYTES
    }
    slow = [k for k in kernels if "lanes(" not in k or "parallel for task in 0..1:" in k]
    assert len(slow) < len(kernels), loops
    for kernel in filter(lambda kernel: not is_brief(kernel), slow):
        parameters = re.search(r"\((.*)\)", kernel)[1].split(", ")
        assert bulky.isdisjoint(parameters), kernel


def test_every_op_has_a_sample():
    assert sorted({sample.op for sample in SAMPLES}) == dir(gl.ops)


@for_each()
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floats(sample, dtype):
    call = Call(sample, SMALL, dtype)
    assert_agree(call(*call.arrays), call.expected())


@for_each(lambda sample: sample.integers)
def test_integers(sample):
    call = Call(sample, SMALL, np.int32)
    assert_agree(call(*call.arrays), call.expected())


@for_each()
def test_non_contiguous_inputs(sample):
    call = Call(sample, SMALL, np.float32)
    np.testing.assert_equal(call(*map(scattered, call.arrays)), call(*call.arrays))


# The gradient of `stop_gradient` is meant to disagree with finite differences.
@for_each(lambda sample: is_differentiable(sample) and sample.op != "stop_gradient")
def test_gradients_to_second_order(sample):
    call = Call(sample, SMALL, np.float64)
    gl.check_grads(call, call.arrays, order=2)


@for_each(is_differentiable)
def test_forward_mode(sample):
    call, random = Call(sample, SMALL, np.float64), np.random.default_rng(1)
    directions = [random.standard_normal(x.shape) if is_float(x) else None for x in call.arrays]

    def moved_by(step):
        return call(*(x if v is None else x + step * v for x, v in zip(call.arrays, directions)))

    results, tangents = gl.jvp(call, call.arrays, directions)
    assert_agree(results, call.expected())
    for tangent, above, below in zip(tangents, moved_by(STEP), moved_by(-STEP), strict=True):
        slope = np.zeros_like(above) if sample.op == "stop_gradient" else (above - below) / STEP / 2
        np.testing.assert_allclose(tangent, slope, rtol=1e-6, atol=1e-7, strict=True)


@for_each(lambda sample: Call(sample, SMALL, np.float32).arrays)
def test_vmap_over_each_argument(sample):
    items = [Call(sample, SMALL, np.float32, seed) for seed in range(3)]
    call = items[0]
    batches = [np.stack(arrays) for arrays in zip(*(item.arrays for item in items))]

    @gl.jit
    def each_mapped(arrays, batches):
        shared = [None] * len(arrays)
        return [gl.vmap(call, put(shared, k, 0))(*put(arrays, k, x)) for k, x in enumerate(batches)]

    for place, results in enumerate(each_mapped(call.arrays, batches)):
        looped = [call(*put(call.arrays, place, item.arrays[place])) for item in items]
        assert_agree(results, list(map(np.stack, zip(*looped))))


@for_each(lambda sample: is_differentiable(sample) and has_several_floats(sample))
def test_gradients_of_what_a_batch_shares(sample):
    call, other = (Call(sample, SMALL, np.float64, seed) for seed in range(2))
    batch, *shared = np.stack([call.arrays[0], other.arrays[0]]), *call.arrays[1:]
    gl.check_grads(gl.vmap(call, [0] + [None] * len(shared)), [batch, *shared])


@for_each()
def test_large_results(sample):
    call = Call(sample, LARGE, np.float32)
    assert_agree(call(*call.arrays), call.expected())
    assert_no_stragglers(gl.jit(call).lower(*call.arrays).text("loops"))


@pytest.mark.slow
@for_each(is_differentiable)
def test_large_gradients(sample):
    """Finite differences vouch for the gradient's graph. This holds its machine code to it."""
    call, draw = Call(sample, LARGE, np.float32), Draw(LARGE, np.float32)
    cotangents = [draw.positive(y.shape) for y in graph_of(call, call.arrays).outputs]
    arrays = [*call.arrays, *cotangents]

    @gl.jit
    def gradients(*arrays):
        return with_gradients(call, len(call.arrays))(*arrays)[len(cotangents) :]

    assert_agree(gradients(*arrays), interpret(graph_of(gradients, arrays), arrays))
    assert_no_stragglers(gradients.lower(*arrays).text("loops"))
