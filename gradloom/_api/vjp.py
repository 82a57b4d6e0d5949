"""`vjp`. Inside a trace it adds to the graph. Outside, it compiles a forward and a backward one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradloom._native.calls import ready_to_run, run_graph
from gradloom._native.variants import recompilations_of
from gradloom._process.progress import compiling, enter_phase
from gradloom._process.stack import within_stack
from gradloom._tracing.parameters import (
    Function,
    function_name,
    require_function,
)
from gradloom._tracing.recording import Arguments, Recording, check_cotangent, traced_cotangent
from gradloom._tracing.trace import Trace, active_trace
from gradloom._values.arrays import Argument, as_argument
from gradloom._values.spec import Spec
from gradloom._values.trees import flatten, leaf_names, leaves_like, unflatten
from gradloom.compiler.autodiff.partition import partition
from gradloom.compiler.frontend.values import Array
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.graph import Graph
from gradloom.compiler.pipeline import SIMPLIFYING_PASSES, run_passes
from gradloom.dsl.diagnostics import Error

Pullback = Callable[[Any], tuple[Any, ...]]


def vjp(fn: Function, *args: Any) -> tuple[Any, Pullback]:
    """Returns `fn(*args)` and its pullback.

    The pullback takes a cotangent like the result, and returns a tuple with the gradient of each
    argument: None for integers and attributes.
    """
    require_function("vjp", fn)
    arguments = Arguments(fn, args, range(len(args)))
    if (trace := active_trace.get()) is None:
        return _eager_vjp(fn, arguments)
    recording = Recording(trace, fn, arguments)
    outputs, structure = flatten(recording.result)

    def pull(cotangent: Any) -> tuple[Any, ...]:
        seeds = zip(outputs, leaves_like(structure, cotangent, "the cotangent"))
        return tuple(arguments.gradients(recording.pull(list(seeds))))

    return recording.result, _pullback(pull)


def _eager_vjp(fn: Function, arguments: Arguments) -> tuple[Any, Pullback]:
    """The pullback keeps its own copies of what it needs, so later changes cannot reach it."""
    name = f"vjp({function_name(fn)})"
    with within_stack(name), compiling(name), Trace().active() as trace:
        feed = arguments.as_inputs(trace)
        recording = Recording(trace, fn, arguments)
        leaves, structure = flatten(recording.result)
        outputs = list(map(trace.output, leaf_names(structure, "result"), leaves))
        specs = [Spec(t.shape, t.dtype.numpy) if t.dtype.is_float else None for t in outputs]
        seeds = [
            (leaf, trace.input("cotangent", spec)) for leaf, spec in zip(leaves, specs) if spec
        ]
        gradients = [trace.output("gradient", gradient) for gradient in recording.pull(seeds)]
        enter_phase("simplifying")
        graph = run_passes(trace.builder.finish([*outputs, *gradients]), SIMPLIFYING_PASSES)
        forward, backward = partition(graph, len(outputs), len(seeds))
        run_forward = ready_to_run(forward, feed, name, recompilations_of(fn))
    results = run_forward()
    saved = results[len(outputs) :]

    def pull(cotangent: Any) -> tuple[Any, ...]:
        given = leaves_like(structure, cotangent, "the cotangent")
        cotangents = [
            np.zeros(spec.shape, spec.dtype) if value is None else value
            for spec, value in zip(specs, given)
            if spec
        ]
        return tuple(arguments.gradients(_run_backward(backward, saved, cotangents, name)))

    return unflatten(structure, results), _pullback(pull)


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
    inputs = [trace.output("saved", array) for array in saved]
    inputs += [traced_cotangent(trace, *pair) for pair in pairs]
    return [trace.tracer(Array.of(tensor)) for tensor in trace.builder.splice(backward, inputs)]


def _concrete_cotangent(output: Tensor, cotangent: Any) -> Argument:
    argument = as_argument("cotangent", cotangent)
    if isinstance(argument, Spec):
        return argument  # running it says why it cannot run
    array = np.asarray(argument, output.dtype.numpy)
    check_cotangent(output.shape, array.shape)
    return array
