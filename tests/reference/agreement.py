"""Holds the machine code of an op, and of its gradient, against the interpreter."""

import numpy as np

import gradloom as gl
from gradloom._tracing.trace import Trace
from reference.interpreter import interpret, push_forward
from reference.machine import Compiled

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


def check(op, arguments, target, order=1):
    """Checks an op along with its gradients up to this order. Returns the compilation."""
    inner = None
    graph = graph_of(op, arguments)
    for _ in range(order):
        inner, op = graph, with_gradients(op, len(arguments))
        arguments = [*arguments, *_cotangents(inner)]
        graph = graph_of(op, arguments)
    compiled = Compiled(graph, target)
    results = _check_values(graph, compiled, arguments)
    if inner and not isinstance(results, str):
        _check_adjoint(inner, arguments, results)
    _check_values(graph, compiled, _with_nans(arguments))
    check_bits(compiled, _with_fractions(arguments))
    return compiled.compilation


def _check_values(graph, compiled, arguments):
    expected, results = _outcome(interpret, graph, arguments), _outcome(compiled.run, arguments)
    if isinstance(expected, str) or isinstance(results, str):
        assert results == expected, f"the errors differ: {results}, not {expected}"
    else:
        for number, (actual, wanted) in enumerate(zip(results, expected, strict=True)):
            _assert_close(actual, wanted, _tolerance(graph), f"output {number}")
    return results


def _check_adjoint(graph, arguments, results):
    """`<dy, J v> = <J^T dy, v>`, where `J v` comes from dual numbers, not from the compiler."""
    rng, count = np.random.default_rng(0), len(graph.inputs)
    arguments, cotangents = arguments[:count], arguments[count:]
    directions = [rng.standard_normal(x.shape) for x in arguments]
    tangents = push_forward(graph, arguments, directions)
    moved = [v for v, x in zip(directions, arguments) if x.dtype.kind == "f"]
    pushed = [dy * tangent for dy, tangent in zip(cotangents, tangents)]
    pulled = [dx * v for dx, v in zip(results[len(cotangents) :], moved, strict=True)]
    difference = sum(map(np.sum, pushed)) - sum(map(np.sum, pulled))
    scale = 1 + np.sqrt(sum(np.sum(terms**2) for terms in (*pushed, *pulled)))
    assert abs(difference) <= _tolerance(graph) * scale, (
        f"the gradient is not the adjoint: off by {difference / scale:.2g}"
    )


def check_bits(compiled, arguments):
    """No bit of a result depends on the threads, the order of tasks, or what memory held before."""

    def bits(run, *settings):
        results = _outcome(run, arguments, *settings)
        return results if isinstance(results, str) else [result.tobytes() for result in results]

    alone = bits(compiled.run, "end", 1)
    for side, threads in [("start", 2), ("end", 3), ("start", 7)]:
        assert bits(compiled.run, side, threads) == alone, f"bits differ on {threads} threads"
    for side in ("start", "end"):
        assert bits(compiled.run_apart, side) == alone, "bits differ when tasks run apart"


def _outcome(function, *arguments):
    """The results, or the message of a failed check."""
    try:
        return function(*arguments)
    except gl.Error as error:
        return str(error)


def _with_nans(arguments):
    """About one in every other float argument."""
    rng = np.random.default_rng(2)
    return [
        np.where(rng.random(x.shape) * x.size < 0.5, np.nan, x) if x.dtype.kind == "f" else x
        for x in arguments
    ]


def _with_fractions(arguments):
    """Sums of whole numbers would come out the same in any order."""
    rng = np.random.default_rng(3)
    return [
        np.asarray(x * (0.5 + rng.random(x.shape, x.dtype))) if x.dtype.kind == "f" else x
        for x in arguments
    ]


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
