"""What index expressions are made of: reads and reductions."""

from __future__ import annotations

from collections.abc import Sequence

from gradloom.compiler.frontend.errors import Misuse
from gradloom.compiler.frontend.logic import as_condition
from gradloom.compiler.frontend.promotion import elementwise
from gradloom.compiler.frontend.requirements import current_sizes
from gradloom.compiler.frontend.scope import Scope
from gradloom.compiler.frontend.values import Array, Value, as_array, describe
from gradloom.compiler.ir.dtypes import BOOL, I32, I64
from gradloom.compiler.ir.expr import (
    TRUE,
    all_of,
    apply,
    as_index,
    const,
    convert,
    in_range,
    load,
    loads_in,
    negation,
    select,
)
from gradloom.compiler.ir.graph import identity
from gradloom.compiler.ir.index import Index, Size, Var, literal
from gradloom.compiler.ir.proofs import is_within
from gradloom.compiler.ir.reductions import first_extreme
from gradloom.compiler.ir.sizes import at_most, dims_in, ends, is_size
from gradloom.compiler.ir.terms import Term, postorder
from gradloom.dsl import syntax
from gradloom.dsl.diagnostics import SourceError, Span
from gradloom.dsl.targets import names_read

REDUCERS = {
    "sum": "add",
    "prod": "mul",
    "max": "max",
    "min": "min",
    "any": "max",
    "all": "min",
    "argmax": "max",
    "argmin": "min",
}


def as_element(value: Value) -> Array:
    array = as_array(value)
    if array.shape:
        hint = "Subscript every tensor in it, as in `x[i, j]`."
        raise Misuse(f"expected a single element, got a whole tensor {list(array.shape)}", hint)
    return array


def as_subscript(value: Value) -> Term:
    array = as_element(value)
    if not array.dtype.is_integer:
        hint = 'Use `//` to divide, or convert it with `cast(..., "int32")`.'
        raise Misuse(f"a subscript must be an integer, got {describe(value)}", hint)
    return array.term


def demand_inside(
    node: syntax.Subscript,
    subscripts: Sequence[Term],
    shape: Sequence[Size],
    scope: Scope,
    hint: str,
) -> None:
    """Proves each subscript in range, or if it comes from data, has it checked at run time."""
    if any(var.extent == 0 for var in scope.indices):
        return
    guard, name, required = scope.guard.term, node.value.span.text, current_sizes().requirements
    for axis, (subscript, extent) in enumerate(zip(subscripts, shape)):
        index = as_index(subscript)
        if is_within(index, extent, guard):
            continue
        varies = bool(current_sizes().dims and dims_in([index, extent, guard]))
        # A loop that does not run reads nothing, even where the subscript does not use its index.
        runs = all_of([guard, *(in_range(literal(0), var.extent) for var in scope.indices)])
        if varies and is_within(index, extent, all_of([runs, *required])):
            continue
        place = f"axis {axis} of `{name}`, whose size is {extent}"
        # No proof follows a guard on `i ^ j` or `i * j`, so that is checked like data.
        is_nonlinear = index.is_opaque or index.variables != subscript.variables
        is_data = loads_in(subscript) or (is_nonlinear and subscript in postorder([guard]))
        # If sizes vary, it may be right for some and wrong for others.
        if not is_data and (not varies or _is_always_outside(index, extent, guard)):
            low, high = ends(index)
            reach = f"from {low} to {high}" if index.variables else f"{index}"
            raise SourceError(node.span, f"the subscript, {reach}, may be outside {place}", hint)
        fails = all_of([runs, negation(in_range(index, extent))])
        source = f"\n{node.span}\n{node.span.excerpt()}"
        if node.span.source.in_library:  # its text would mean nothing to the caller
            source = _origin(subscript, node, scope)
        message = f"{scope.owner}: index ", f" is out of range for {place}{source}"
        over = scope.ordered(fails.variables | subscript.variables)
        scope.builder.check(fails, subscript, over, message, is_subscript=True)


def _is_always_outside(index: Index, extent: Size, guard: Term) -> bool:
    """Whether a subscript reaches outside at every size. False if unsure."""
    if guard is not TRUE or any(not (isinstance(a, Var) or is_size(a)) for a, _ in index.terms):
        return False
    low, high = ends(index)
    return at_most(low, -1) or at_most(extent, high)


def _origin(subscript: Term, node: syntax.Subscript, scope: Scope) -> str:
    """Names the tensors that a subscript is read from."""
    tensors = {read.tensor for read in loads_in(subscript)}
    values = {name: scope.names.get(name) for name in names_read(node)}
    names = [f"`{n}`" for n, v in values.items() if isinstance(v, Array) and v.tensor in tensors]
    return f"\nThe index comes from {' and '.join(names)}." if names else ""


def reduce(
    kind: str, value: Value, over: Sequence[Var], inner: Scope, outer: Scope, span: Span
) -> Array:
    """A reduction is a stage of its own, with an axis for each outer index that it uses."""
    element, reducer, condition = as_element(value), REDUCERS[kind], inner.guard.term
    if kind in ("any", "all"):
        element = as_condition(element)
    else:
        element = elementwise(lambda term: term, element, at_least=I32 if kind != reducer else BOOL)
    axes = outer.ordered(element.term.variables | condition.variables)
    body = select(condition, element.term, identity(reducer, element.dtype))
    name = outer.label.of(span, kind)
    tensor = outer.builder.compute(name, axes, body, reducer, over, span)
    result = load(tensor, axes)
    if not kind.startswith("arg"):
        return Array(result, is_weak=element.is_weak)
    first = first_extreme(outer.builder, name, axes, over, condition, element.term, result)
    is_empty = apply("eq", first, identity("min", first.dtype))
    return Array(convert(select(is_empty, const(0, first.dtype), first), I64), is_weak=True)
