"""Calls of ops on whole tensors, which may stand in a side of a conditional."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial

from gradloom.compiler.frontend.arithmetic import broadcast
from gradloom.compiler.frontend.elementwise import are_elementwise
from gradloom.compiler.frontend.expressions import Evaluator
from gradloom.compiler.frontend.ops import Instance, attempt
from gradloom.compiler.frontend.scope import Scope
from gradloom.compiler.frontend.signatures import tensor_types
from gradloom.compiler.frontend.values import Array, Value, map_arrays
from gradloom.compiler.ir.expr import TRUE, load, loads_in, masked, select
from gradloom.compiler.ir.graph import ALL_IS_WELL
from gradloom.compiler.ir.index import literal
from gradloom.dsl import syntax
from gradloom.dsl.modules import Definition


def call_on_tensors(
    evaluator: Evaluator,
    op: Definition,
    named: Mapping[str, Value],
    evaluate_again: Callable[[Scope], Mapping[str, Value]],
    as_written: Scope,
    node: syntax.Expression,
) -> Value:
    scope, label = as_written.for_tensors(), as_written.label.of(node.span, op.syntax.name)
    if scope.guard.shape:
        with attempt(scope.builder) as undo:
            instance = Instance(evaluator, op, scope, label)
            result = _run_masked(instance, named)
            if are_elementwise(instance.nodes):
                return result
            undo()
        # The guard is about the result's positions, which here are not those of the arguments.
        evaluator.mixers.note(node, as_written, True)
        scope = scope.for_elements()
        named = evaluate_again(scope)
    return _run_masked(Instance(evaluator, op, scope, label), named)


def masked_by(guard: Array, array: Array) -> Array:
    """Zero where the guard does not hold, so that no NaN leaks into the array's gradient."""
    if not loads_in(array.term):
        return array
    shape = broadcast(guard.shape, array.shape)
    result = Array(masked(guard.term, array.term), shape, array.is_weak)
    return result.with_axes_of(array) if shape == array.shape else result


def _run_masked(instance: Instance, named: Mapping[str, Value]) -> Value:
    """Masks the arguments, and mutes the run-time checks if the guard holds nowhere."""
    scope, builder = instance.caller, instance.caller.builder
    if scope.guard.term is TRUE:
        return instance.run(named)
    # Only on demand: it is a reduction, with which the calling op is no longer elementwise.
    anywhere = cache(lambda: scope.for_elements().guard)
    hidden, unmasked = dict(named), []

    def mask(guard: Array, array: Array) -> Array:
        if (result := masked_by(guard, array)).shape == array.shape:
            return result
        unmasked.append(array)  # the mask would stretch it, and the op may look at its shape
        return array

    for name, type in tensor_types(instance.syntax, named).items():
        guard = scope.guard if type.dimensions else anywhere()
        hidden[name] = map_arrays(named[name], partial(mask, guard))
    first_node, first_check = builder.mark()
    result = instance.run(hidden)
    if unmasked:
        scope.protect(builder.nodes[first_node:])
    for position, check in enumerate(builder.checks[first_check:], first_check):
        fault = select(anywhere().term, load(check.tensor, ()), literal(ALL_IS_WELL))
        builder.checks[position] = replace(check, tensor=builder.compute("fault", (), fault))
    return result
