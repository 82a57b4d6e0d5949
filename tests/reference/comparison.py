"""When two runs of a program count as the same."""

import numpy as np

import gradloom as gl
from gradloom._values.arrays import widened
from gradloom.compiler.ir.bounds import bounds_in
from gradloom.compiler.ir.dtypes import BOOL
from gradloom.compiler.ir.expr import inside, negation
from gradloom.compiler.ir.graph import flattened, stages_of
from gradloom.compiler.ir.terms import postorder

# Relative to the largest element: sums may be reordered, and math functions round their own way.
_TOLERANCES = {np.dtype(np.float32): 2e-5, np.dtype(np.float64): 1e-12}


def outcome(function, *arguments):
    """The results, or the message of a failed check."""
    try:
        return function(*arguments)
    except gl.Error as error:
        return str(error)


def assert_same_outcome(results, expected, graph, noun):
    if isinstance(expected, str) or isinstance(results, str):
        assert results == expected, f"the errors differ: {results}, not {expected}"
    else:
        tolerance = tolerance_of(graph)
        for number, (actual, wanted) in enumerate(zip(results, expected, strict=True)):
            assert actual.dtype == wanted.dtype, f"{noun} {number} has another type"
            actual, wanted = widened(actual), widened(wanted)
            has_nans = actual.shape == wanted.shape and np.isnan(wanted).any()
            if has_nans and graph.outputs[number] in may_miss_nans(graph):
                wanted = np.where(np.isnan(wanted), actual, wanted)
            assert_close(actual, wanted, tolerance, f"{noun} {number}")


def may_miss_nans(graph):
    """The tensors that follow a reduction which may skip the terms that a mask makes nothing of."""
    masked, spared, nodes = set(), set(), list(flattened(graph.nodes))
    while True:  # recurrences read later nodes
        before = len(masked), len(spared)
        for node in nodes:
            stages = list(stages_of([node]))
            if masked.intersection(node.reads) or any(_has_mask(s, graph) for s in stages):
                masked.update(node.writes)
                if spared.intersection(node.reads) or any(stage.reducer for stage in stages):
                    spared.update(node.writes)
        if before == (len(masked), len(spared)):
            return spared


def _has_mask(stage, graph):
    terms = list(postorder([stage.body]))
    # Where a tensor is inlined, the test of a read's `??` becomes a condition like any other.
    reads = [read for read in stage.loads if read.tensor not in graph.inputs]
    terms += [inside(read.subscripts, read.tensor.shape) for read in reads]
    return any(bounds_in(term, negation(term)) for term in terms if term.dtype is BOOL)


def tolerance_of(graph):
    """That of the narrowest float that the graph stores."""
    tensors = [*graph.inputs, *(stage.tensor for stage in graph.stages)]
    return max((_TOLERANCES.get(tensor.dtype.numpy, 0) for tensor in tensors), default=0)


def assert_close(actual, expected, tolerance, label):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), label
    if expected.dtype.kind == "f":
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, err_msg=label)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=label)
