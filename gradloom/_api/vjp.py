"""`vjp`. Inside a trace it adds to the graph. Outside, it compiles a forward and a backward one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import numpy as np

from gradloom._api.transforms import written_in_step
from gradloom._native.calls import ready_to_run, run_graph
from gradloom._native.variants import recompilations_of
from gradloom._process.compiling import compiling
from gradloom._process.progress import enter_phase
from gradloom._tracing.arguments import Arguments, Leaves
from gradloom._tracing.functions import as_outputs, trace_program
from gradloom._tracing.parameters import Function, function_name, require_function, static_keys
from gradloom._tracing.recording import Recording, check_cotangent, traced_cotangent
from gradloom._tracing.trace import active_trace, current_trace
from gradloom._tracing.tracer import Tracer
from gradloom._values.arrays import Argument, as_call_argument, is_float, widened
from gradloom._values.spec import Spec
from gradloom._values.trees import flatten, leaves_like, unflatten
from gradloom.compiler.autodiff.partition import partition
from gradloom.compiler.frontend.values import Array
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.graph import Graph
from gradloom.compiler.pipeline import simplify
from gradloom.dsl.diagnostics import Error
from gradloom.dsl.limits import within_resources

Pullback = Callable[[Any], tuple[Any, ...]]


def vjp(fn: Function, *args: Any) -> tuple[Any, Pullback]:
    """Returns `fn(*args)` and its pullback.

    The pullback takes a cotangent like the result, and returns a tuple with the gradient of each
    argument: None for integers and attributes.
    """
    require_function("vjp", fn)
    arguments = Arguments(fn, args, {}, static_keys(fn, len(args)))
    if active_trace.get() is None:
        return _eager_vjp(arguments)
    recording = Recording(arguments, arguments.floats)
    leaves, structure = flatten(recording.result)
    outputs = [copy(x) if isinstance(x, Tracer) else x for x in leaves]  # they may be written to

    def pull(cotangent: Any) -> tuple[Any, ...]:
        seeds = zip(outputs, leaves_like(structure, cotangent, "the cotangent"))
        return _by_position(arguments, recording.pull(seeds))

    return recording.result, _pullback(pull)


def _eager_vjp(arguments: Arguments) -> tuple[Any, Pullback]:
    """The pullback keeps its own copies of what it needs, so later changes cannot reach it."""
    name, floats = f"vjp({function_name(arguments.fn)})", arguments.floats
    inputs = [(label, as_call_argument(label, leaf)) for label, leaf in arguments.named(floats)]

    def both_ways(*values: Any) -> tuple[Any, list[Any]]:
        recording = Recording(arguments, dict(zip(floats, values)))
        result = as_outputs(recording.result)
        seeds = [
            (leaf, current_trace().input("cotangent", Spec(y.shape, y.dtype)))
            for leaf, y in zip(flatten(recording.result)[0], flatten(result)[0])
            if is_float(y)
        ]
        return result, list(recording.pull(seeds).values())

    with compiling(name):
        traced = trace_program(name, both_ways, inputs)
        outputs, structure = flatten(traced.returned[0])
        specs = [Spec(y.shape, y.dtype) if is_float(y) else None for y in outputs]
        enter_phase("simplifying")
        with within_resources(f"compile {name}"):
            graph = simplify(traced.graph)
        forward, backward = partition(graph, len(outputs), len(graph.inputs) - len(inputs))
        feed = [value for _, value in inputs]
        counter = recompilations_of(arguments.fn)
        run_forward = ready_to_run(
            forward, feed, name, counter, lambda: written_in_step("vjp", arguments)
        )
    results = run_forward()
    saved = results[len(outputs) :]

    def pull(cotangent: Any) -> tuple[Any, ...]:
        given = leaves_like(structure, cotangent, "the cotangent")
        cotangents = [
            np.zeros(spec.shape, spec.dtype) if value is None else value
            for spec, value in zip(specs, given)
            if spec
        ]
        gradients = _run_backward(backward, saved, cotangents, name)
        return _by_position(arguments, dict(zip(floats, gradients)))

    return unflatten(structure, results), _pullback(pull)


def _by_position(arguments: Arguments, gradients: Leaves) -> tuple[Any, ...]:
    return tuple(map(arguments.like(gradients).get, range(arguments.count)))


def _pullback(pull: Pullback) -> Pullback:
    def pullback(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        if len(args) + len(kwargs) != 1 or kwargs.keys() - {"cotangent"}:
            raise Error(
                "a pullback takes one argument, `cotangent`, with the structure of the result\n"
                "For several results, pass a tuple: `pull((da, db))`."
            )
        return pull(*args, **kwargs)

    return pullback


def _run_backward(
    backward: Graph, saved: Sequence[Any], cotangents: Sequence[Any], name: str
) -> Sequence[Any]:
    """At once, or as a part of the trace that the pullback is called in."""
    pairs = list(zip(backward.inputs[len(saved) :], cotangents))
    if (trace := active_trace.get()) is None:
        return run_graph(backward, [*saved, *(_concrete_cotangent(*pair) for pair in pairs)], name)
    inputs = [trace.tensor("saved", array) for array in saved]
    inputs += [traced_cotangent(trace, *pair) for pair in pairs]
    return [trace.tracer(Array.of(tensor)) for tensor in trace.builder.splice(backward, inputs)]


def _concrete_cotangent(output: Tensor, cotangent: Any) -> Argument:
    argument = as_call_argument("cotangent", cotangent)
    if isinstance(argument, Spec):
        return argument  # running it says why it cannot run
    array = np.asarray(widened(argument), output.dtype.numpy)
    check_cotangent(output.shape, array.shape)
    return array
