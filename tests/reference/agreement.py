"""Holds the machine code of an op, and of its gradient, against the interpreter."""

import numpy as np

import gradloom as gl
from gradloom._tracing import Trace
from reference.interpreter import interpret, push_forward
from reference.machine import compile_for, guarded

# Relative to the largest element: sums may be reordered, and math functions round their own way.
_TOLERANCES = {np.dtype(np.float32): 2e-5, np.dtype(np.float64): 1e-12}


def graph_of(function, arguments):
    """The unoptimised graph of a function that returns an array or a tuple of them."""
    with Trace().active() as trace:
        results = function(*(trace.input(f"x{k}", array) for k, array in enumerate(arguments)))
        outputs = [trace.output(f"y{k}", result) for k, result in enumerate(_as_tuple(results))]
    return trace.builder.finish(outputs)


def with_gradients(op, count):
    """Takes `count` arguments and then cotangents. Returns the outputs and then gradients."""

    def function(*arguments):
        outputs, pull = gl.vjp(lambda *xs: _as_tuple(op(*xs)), *arguments[:count])
        return *outputs, *(g for g in pull(tuple(arguments[count:])) if g is not None)

    return function


def check_forward(op, arguments, target):
    """Returns the outputs."""
    graph = graph_of(op, arguments)
    expected, call = interpret(graph, arguments), compile_for(graph, target)
    tolerance = _tolerance(graph)
    for side in ("end", "start"):
        outputs = call(*(guarded(array, side) for array in arguments))
        for number, (actual, wanted) in enumerate(zip(outputs, expected, strict=True)):
            _assert_close(actual, wanted, tolerance, f"output {number}")
    return outputs


def check_gradients(op, arguments, target):
    """Also checks `<dy, J v> = <J^T dy, v>`, with `J v` from dual numbers."""
    rng, graph = np.random.default_rng(0), graph_of(op, arguments)
    cotangents = _cotangents(graph)
    results = check_forward(with_gradients(op, len(arguments)), [*arguments, *cotangents], target)

    directions = [rng.standard_normal(x.shape) for x in arguments]
    tangents = push_forward(graph, arguments, directions)
    moved = [v for v, x in zip(directions, arguments) if x.dtype.kind == "f"]
    pushed = [dy * tangent for dy, tangent in zip(cotangents, tangents)]
    pulled = [dx * v for dx, v in zip(results[len(cotangents) :], moved, strict=True)]
    difference = sum(map(np.sum, pushed)) - sum(map(np.sum, pulled))
    scale = 1 + np.sqrt(sum(np.sum(terms**2) for terms in (*pushed, *pulled)))
    assert abs(difference) <= _tolerance(graph) * scale, "the gradient is not the adjoint"


def check_second_gradients(op, arguments, target):
    cotangents = _cotangents(graph_of(op, arguments))
    check_gradients(with_gradients(op, len(arguments)), [*arguments, *cotangents], target)


def _cotangents(graph):
    rng = np.random.default_rng(1)
    return [np.array(rng.integers(-2, 3, y.shape), y.dtype.numpy) for y in graph.outputs]


def _as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def _tolerance(graph):
    """That of the narrowest float that the graph stores."""
    tensors = [*graph.inputs, *(stage.tensor for stage in graph.stages)]
    return max((_TOLERANCES.get(tensor.dtype.numpy, 0) for tensor in tensors), default=0)


def _assert_close(actual, expected, tolerance, label):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), label
    if expected.dtype.kind == "f":
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, err_msg=label)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=label)
