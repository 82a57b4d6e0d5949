"""Calls of ops on elements, as in `exp(x[i] - top)`.

The op is called once, on tensors of all the elements, which is how it keeps its rule.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import prod

from gradloom.compiler.frontend import views
from gradloom.compiler.frontend.elementwise import are_elementwise, formulas
from gradloom.compiler.frontend.expressions import Evaluator
from gradloom.compiler.frontend.guarded_calls import masked_by
from gradloom.compiler.frontend.ops import Instance, attempt
from gradloom.compiler.frontend.scope import Scope
from gradloom.compiler.frontend.signatures import tensor_types
from gradloom.compiler.frontend.values import Array, Misuse, Value, arrays_in, map_arrays
from gradloom.compiler.ir.expr import Tensor, load
from gradloom.compiler.ir.index import Var
from gradloom.dsl import syntax
from gradloom.dsl.diagnostics import Span
from gradloom.dsl.modules import Definition


def call_on_elements(
    evaluator: Evaluator,
    op: Definition,
    named: Mapping[str, Value],
    axes: list[Var],
    scope: Scope,
    span: Span,
) -> Value:
    shape = tuple(var.extent for var in axes)
    declared = tensor_types(op.syntax, named)
    seen_shape = _fit_rank(shape, declared.values())
    label = scope.label.of(span, op.syntax.name)

    def lifted(array: Array) -> Array:
        name = f"{label}.argument"
        tensor = scope.builder.compute(name, axes, masked_by(scope.guard, array).term, span=span)
        whole = Array.of(tensor, array.is_weak).with_axes([axes])
        return views.reshaped(whole, seen_shape).store(scope.builder, name, span)

    def element(array: Array) -> Array:
        whole = views.reshaped(array, shape).store(scope.builder, label, span)
        return Array(load(whole.stored, axes), is_weak=array.is_weak)

    arguments = dict(named)
    takes_only_scalars = not any(type.dimensions for type in declared.values())
    for name, type in declared.items():
        varies = any(array.indices for array in arrays_in(named[name]))
        if type.dimensions or takes_only_scalars or varies:
            arguments[name] = map_arrays(named[name], lifted)
    instance = Instance(evaluator, op, scope, label, scalars_take_any_shape=True)
    result = instance.run(arguments)

    if any(a.shape != seen_shape for a in arrays_in(result)) or not are_elementwise(instance.nodes):
        raise _refusal(op, "is not elementwise")
    # No elementwise op of the library uses a size as a number, which spares those a second run.
    needs_proof = prod(shape) > 1 and not op.module.source.in_library
    if needs_proof and not _ignores_size(instance, arguments, _fit_rank((), declared.values())):
        raise _refusal(op, "depends on the shape of its arguments")
    return map_arrays(result, element)


def _refusal(op: Definition, reason: str) -> Misuse:
    return Misuse(
        f"`{op.syntax.name}` {reason}, so it cannot be called on elements",
        "Call it on whole tensors in a statement of its own, or reduce with `for`.",
    )


def _ignores_size(
    whole: Instance, arguments: Mapping[str, Value], unit_shape: tuple[int, ...]
) -> bool:
    """Whether the op has done to each element what it does to one alone."""

    def shrunk(array: Array) -> Array:
        shape = unit_shape if array.shape else ()
        return Array.of(Tensor("element", shape, array.dtype), array.is_weak)

    tensors = {n: map_arrays(value, shrunk) for n, value in arguments.items() if arrays_in(value)}
    single = Instance(
        whole.body.evaluator, whole.op, whole.caller, whole.label, scalars_take_any_shape=True
    )
    with attempt(whole.caller.builder) as undo:
        single.run({**arguments, **tensors})
        undo()
        scalars = [Tensor("input", (), array.dtype) for array in arrays_in(whole.inputs)]
        first, second = (
            formulas(run.nodes, arrays_in(run.inputs), arrays_in(run.outputs), scalars)
            for run in (whole, single)
        )
        return first == second
    return False


def _fit_rank(shape: tuple[int, ...], declared: Iterable[syntax.TensorType]) -> tuple[int, ...]:
    """The same number of elements, in a rank that the op's parameters take."""
    rank = len(shape)
    for dimensions in filter(None, (type.dimensions for type in declared)):
        fixed = sum(not dimension.is_pack for dimension in dimensions)
        rank = fixed if fixed == len(dimensions) else max(rank, fixed)
    padded = (1,) * (rank - len(shape)) + shape
    merged = len(padded) - rank + 1
    return (prod(padded[:merged]), *padded[merged:])
