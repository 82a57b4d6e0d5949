"""Holds code for varying sizes against the interpreter, on the same source at each call's sizes."""

import re
from dataclasses import replace
from functools import partial, wraps

import gradloom as gl
from gradloom._values.sizes import unwrapped_shape
from gradloom.compiler.ir.control import Cond, Loop
from gradloom.compiler.ir.graph import flattened, has_controls
from gradloom.compiler.passes.controls import around_controls
from gradloom.compiler.passes.invariants import hoist_invariants
from gradloom.compiler.pipeline import SHAPING_PASSES, SIMPLIFYING_PASSES, run_passes
from reference.agreement import check_bits, graph_of, tuned, with_fractions, with_nans
from reference.comparison import assert_same_outcome, outcome
from reference.extents import at, dims_of
from reference.interpreter import interpret
from reference.machine import Compiled
from reference.transforms import Vmap, as_tuple, stand_in

# What may be refused for varying sizes, though it works at fixed ones.
_REFUSALS = {
    "the sizes choose between types": r"the sizes choose between",
    "a size that may be -1, which `slice` reads as the rest": r"must be sizes or -1",
}


def check_varying(op, inputs, target, transforms, calls, tuning=0):
    """Each call gives the sizes by name. Returns the compilation, if any, and what was refused."""
    extents = [n for x in inputs for n in x.shape]
    extents += [step.size for step in transforms if isinstance(step, Vmap)]
    dims = {dim.name: gl.Dim(**vars(dim)) for dim in dims_of(extents)}
    stand_ins = [stand_in(unwrapped_shape(at(n, dims) for n in x.shape), x.dtype) for x in inputs]
    traced = outcome(_transformed, op, stand_ins, transforms, dims)
    calls = [sizes for k, sizes in enumerate(calls) if sizes not in calls[:k]]
    references = [_reference(op, inputs, transforms, sizes) for sizes in calls]
    if isinstance(traced, str):
        works = any(not isinstance(expected, str) for _, _, expected in references)
        return None, {_refusal(traced) if works else "no size works"}

    graph, refusals = traced[0], set()
    compiled, weighted = Compiled(graph, target), None
    other = tuned(compiled, tuning)
    for sizes, (fixed, arguments, expected) in zip(calls, references):
        if arguments is None:  # the shapes are refused, so the values are of no account
            arguments = compiled.at(sizes).blank_arguments()
        code, noun = compiled.at(sizes), f"at {sizes}, output"
        results = outcome(code.run, arguments)
        if _may_not_run(expected, graph):
            assert_same_outcome(results, outcome(interpret, graph, arguments, sizes), graph, noun)
        elif isinstance(expected, str):
            assert isinstance(results, str), f"at {sizes}, only fixed sizes give: {expected}"
            refusals.add("a call, as at fixed sizes")
        elif isinstance(results, str):
            refusals.add(_refusal(results))
        else:
            try:
                assert_same_outcome(results, expected, fixed, noun)
            except AssertionError as error:
                error.add_note(_first_wrong_form(graph, arguments, sizes, expected))
                raise
            check_bits(code, with_fractions(arguments))
            if other:
                results = outcome(other.at(sizes).run, arguments)
                assert_same_outcome(results, expected, fixed, f"tuned, {noun}")
                check_bits(other.at(sizes), with_fractions(arguments))
            weighted = sizes, arguments, expected
    if weighted:
        sizes, arguments, expected = weighted
        spoiled = with_nans(arguments)
        results = outcome(compiled.at(sizes).run, spoiled)
        noun = f"at {sizes} with NaNs, output"
        assert_same_outcome(results, outcome(interpret, graph, spoiled, sizes), graph, noun)
        _check_with_weights(compiled.compilation, *weighted)
    return compiled.compilation, refusals


def _transformed(op, arguments, transforms, sizes):
    """The last graph, and its arguments."""

    def function(*arguments):
        return as_tuple(op(*arguments))

    graph = graph_of(function, arguments)
    for transform in transforms:
        if isinstance(transform, Vmap):
            transform = replace(transform, size=at(transform.size, sizes))
        function, arguments = transform.apply(function, graph, arguments)
        graph = graph_of(function, arguments)
    return graph, arguments


def _reference(op, inputs, transforms, sizes):
    """A graph in which nothing varies, its arguments, and the outcome."""
    traced = outcome(_transformed, op, [x.array(sizes) for x in inputs], transforms, sizes)
    return (
        (None, None, traced) if isinstance(traced, str) else (*traced, outcome(interpret, *traced))
    )


def _may_not_run(expected, graph):
    """Fixed sizes refuse a bad read while tracing. Its check at run time needs its body to run."""
    is_checked = any(check.is_subscript for check in graph.checks)
    has_bodies = any(isinstance(node, Loop | Cond) for node in flattened(graph.nodes))
    return isinstance(expected, str) and "may be outside" in expected and is_checked and has_bodies


def _refusal(message):
    for name, pattern in _REFUSALS.items():
        if re.search(pattern, message):
            return name
    raise AssertionError(f"only varying sizes are refused: {message}")


def _check_with_weights(compilation, sizes, arguments, expected):
    """Arguments of fixed shape become constants, if some are then packed in panels."""
    graph = compilation.source
    weights = {t: x for t, x in zip(graph.inputs, arguments) if t.shape == x.shape}
    if closed := compilation.with_constants(weights):
        rest = [x for t, x in zip(graph.inputs, arguments) if t not in weights]
        results = outcome(Compiled.of(closed).at(sizes).run, rest)
        assert_same_outcome(results, expected, graph, f"at {sizes} with constants, output")


def _first_wrong_form(graph, arguments, sizes, expected):
    """Pins a wrong result on one step of the compiler."""

    def is_right():
        try:
            results = interpret(graph, arguments, sizes)
            results = [own.reshape(other.shape) for own, other in zip(results, expected)]
            assert_same_outcome(results, expected, graph, "output")
        except (AssertionError, ValueError, gl.Error):
            return False
        return True

    if not is_right():
        return "The traced graph is already wrong."
    passes = (*SIMPLIFYING_PASSES, *SHAPING_PASSES)
    if has_controls(graph):
        in_bodies = partial(run_passes, passes=passes)
        passes = (
            hoist_invariants,
            wraps(around_controls)(partial(around_controls, passes=in_bodies)),
        )
    for graph_pass in passes:
        graph = graph_pass(graph)
        if not is_right():
            return f"It goes wrong in `{graph_pass.__name__}`."
    return "The last graph is right, so the schedule, the loops or the code are wrong."
