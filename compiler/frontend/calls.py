"""Calls in an expression: of built-ins, of defs, and of ops on tensors or on elements."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from math import prod

from gradloom.compiler.frontend import arithmetic, elements, views
from gradloom.compiler.frontend.builtins import COMPILE_TIME, Function
from gradloom.compiler.frontend.expressions import Evaluator
from gradloom.compiler.frontend.ops import Instance, blaming, enter
from gradloom.compiler.frontend.scope import ALWAYS, Scope
from gradloom.compiler.frontend.signatures import match_arguments
from gradloom.compiler.frontend.statements import Body
from gradloom.compiler.frontend.values import (
    Array,
    Misuse,
    Value,
    arrays_in,
    describe,
    map_arrays,
)
from gradloom.compiler.ir.builder import GraphBuilder
from gradloom.compiler.ir.expr import TRUE, load, loads_in, masked
from gradloom.compiler.ir.index import Var
from gradloom.dsl import syntax
from gradloom.dsl.diagnostics import SourceError, Span
from gradloom.dsl.modules import Definition, library_lookup

Arguments = tuple[list[Value], dict[str, Value]]


class Elaborator(Evaluator):
    def call(self, node: syntax.Call, scope: Scope) -> Value:
        function = self.evaluate(node.function, scope)

        def arguments(scope: Scope) -> Arguments:
            named = {keyword.name: self.evaluate(keyword.value, scope) for keyword in node.keywords}
            return self.sequence(node.arguments, scope), named

        positional, named = given = arguments(scope)
        if isinstance(function, Definition) and function.module.source.in_library:
            function = _overload(function, positional, named, node)
        if isinstance(function, Definition) and isinstance(function.syntax, syntax.Op):
            return self._call_op(function, given, arguments, scope, node.span)
        if isinstance(function, Definition):
            return self._call_def(function, given, scope)
        if not callable(function):
            raise SourceError(node.function.span, f"cannot call {describe(function)}")
        return _call_builtin(node.function.span.text, function, positional, named)

    def library_operator(self, node: syntax.Binary, left: Value, scope: Scope) -> Value:
        right = self.evaluate(node.right, scope)
        op = operator_op(node.operator, left, right)
        if op is None:
            return arithmetic.binary(node.operator, left, right)

        def again(scope: Scope) -> Arguments:
            return self.sequence([node.left, node.right], scope), {}

        return self._call_op(op, ([left, right], {}), again, scope, node.span)

    def _call_def(self, function: Definition, given: Arguments, scope: Scope) -> Value:
        """A def sees its arguments alone. On elements, it runs under its caller's guard."""
        with blaming(function, scope):
            inner = replace(enter(function, scope), indices=scope.indices, guard=scope.guard)
            inner = replace(inner, owner=scope.owner, label=scope.label)
            inner.names.update(match_arguments(function.syntax, *given))
            for parameter in function.syntax.parameters:
                if parameter.name not in inner.names and parameter.default:
                    inner.names[parameter.name] = self.evaluate(parameter.default, inner)
            returned = Body(self, inner).run(function.syntax.body)
        if returned is None:
            raise Misuse(f"`{function.syntax.name}` ended without `return`")
        return returned.value

    def _call_op(
        self,
        op: Definition,
        given: Arguments,
        evaluate_again: Callable[[Scope], Arguments],
        scope: Scope,
        span: Span,
    ) -> Value:
        """Under a guard, arguments are masked, so that no NaN leaks into their gradients."""
        with blaming(op, scope):
            named = match_arguments(op.syntax, *given)
        tensors = [p.name for p in op.syntax.parameters if p.type and p.name in named]
        arrays = arrays_in([named[name] for name in tensors])
        guard = scope.guard
        if scope.indices and not any(array.shape for array in arrays):
            used = frozenset[Var]().union(*(array.indices for array in arrays))
            if axes := scope.ordered(used | guard.indices if arrays else used):
                return self._call_on_elements(op, named, axes, scope, span)
        if any(array.indices for array in arrays):
            hint = "Subscript all of its tensors, or none."
            raise Misuse(f"`{op.syntax.name}` is given both elements and whole tensors", hint)
        if guard.term is TRUE or not arrays:
            return Instance(self, op, scope).run(named)

        if not guard.indices and _broadcasts(guard, arrays):
            mark = scope.builder.mark()
            hidden = {name: map_arrays(named[name], _masker(guard)) for name in tensors}
            instance = Instance(self, op, scope)
            if not guard.shape:
                return instance.run(named | hidden)
            with suppress(Misuse):
                result = instance.run(named | hidden)
                if elements.are_elementwise(instance.nodes):
                    return result
            scope.builder.rewind(mark)
        # Here the guard is about the result's positions, which are not those of the arguments.
        unguarded = replace(scope, guard=ALWAYS)
        return Instance(self, op, scope).run(match_arguments(op.syntax, *evaluate_again(unguarded)))

    def _call_on_elements(
        self, op: Definition, named: Mapping[str, Value], axes: list[Var], scope: Scope, span: Span
    ) -> Value:
        """Calls the op on tensors of all the elements, which is how it keeps its rule."""
        shape = tuple(var.extent for var in axes)
        declared = {p.name: p.type for p in op.syntax.parameters if p.type and p.name in named}
        seen_shape = _fit_rank(shape, [t.dimensions for t in declared.values()])

        def lifted(array: Array) -> Array:
            term = _masker(scope.guard)(array).term
            whole = elements.lift(scope.builder, scope.label, term, axes, array.is_weak, span)
            return views.reshaped(whole, seen_shape).store(scope.builder, scope.label, span)

        arguments = dict(named)
        for name, type in declared.items():
            if type.dimensions or any(array.indices for array in arrays_in(named[name])):
                arguments[name] = map_arrays(named[name], lifted)
        instance = Instance(self, op, scope, scalars_take_any_shape=True)
        result = instance.run(arguments)
        shapes = {array.shape for array in arrays_in(result)}
        if shapes != {seen_shape} or not elements.are_elementwise(instance.nodes):
            raise Misuse(
                f"`{op.syntax.name}` is not elementwise, so it cannot be called on elements",
                "Call it on whole tensors in a statement of its own, or reduce with `for`.",
            )

        def element(array: Array) -> Array:
            whole = views.reshaped(array, shape).store(scope.builder, scope.label, span)
            return Array(load(whole.stored, axes), is_weak=array.is_weak)

        return map_arrays(result, element)


def call_op(
    builder: GraphBuilder, op: Definition, arguments: Mapping[str, Value], is_root: bool = False
) -> Value:
    """Adds an op to the graph. Returns its output, or a list of them."""
    caller = Scope(builder, op.module, op.syntax.name, depth=-1 if is_root else 0, is_outside=True)
    try:
        return Instance(Elaborator(), op, caller).run(arguments)
    except RecursionError:
        raise Misuse(f"{op.syntax.name}: its calls and expressions nest too deeply") from None


def default_value(op: Definition, default: syntax.Expression) -> Value:
    """Its source text, if it depends on other parameters."""
    try:
        return Elaborator().evaluate(default, Scope(GraphBuilder(), op.module, op.syntax.name))
    except SourceError:
        return default.span.text


def operator_op(symbol: str, left: Value, right: Value) -> Definition | None:
    """The library op that an operator stands for on these operands, if it is not primitive."""
    is_primitive = symbol == "**" and arithmetic.is_small_power(left, right)
    if symbol not in syntax.OPERATOR_OPS or is_primitive or not arrays_in([left, right]):
        return None
    return library_lookup(syntax.OPERATOR_OPS[symbol])


def _overload(
    op: Definition, positional: list[Value], named: Mapping[str, Value], node: syntax.Call
) -> Definition | Function:
    """Names such as `max` are an op on a tensor, and Python's function on anything else."""
    name = op.syntax.name
    if name not in COMPILE_TIME or not positional:
        return op
    if (
        name in ("min", "max")
        and len(positional) > 1
        and any(isinstance(v, Array) for v in positional)
    ):
        a, b = (argument.span.text for argument in (node.arguments * 2)[:2])
        raise Misuse(
            f"`{name}` of a tensor and a second argument could mean two things",
            f"Write `{name}imum({a}, {b})` to compare elements, "
            f"or `{name}({a}, axis={b})` to reduce.",
        )
    return op if isinstance(positional[0], Array) or named else COMPILE_TIME[name]


def _call_builtin(
    name: str, function: Function, positional: list[Value], named: Mapping[str, Value]
) -> Value:
    try:
        return function(*positional, **named)
    except (TypeError, ValueError, OverflowError):
        given = ", ".join(map(describe, [*positional, *named.values()]))
        hint = (
            'To convert a tensor, write `cast(x, "int32")`.' if name in ("int", "float") else None
        )
        raise Misuse(f"`{name}` does not apply to ({given})", hint) from None


def _masker(guard: Array) -> Callable[[Array], Array]:
    def mask(array: Array) -> Array:
        if not loads_in(array.term):
            return array
        shape = arithmetic.broadcast(guard.shape, array.shape)
        return Array(masked(guard.term, array.term), shape, array.is_weak)

    return mask


def _broadcasts(guard: Array, arrays: list[Array]) -> bool:
    with suppress(Misuse):
        arithmetic.broadcast(guard.shape, *(array.shape for array in arrays))
        return True
    return not guard.shape


def _fit_rank(
    shape: tuple[int, ...], declared: list[tuple[syntax.Dimension, ...]]
) -> tuple[int, ...]:
    """The same number of elements, in a rank that the op's parameters take."""
    rank = len(shape)
    for dimensions in filter(None, declared):
        fixed = sum(not dimension.is_pack for dimension in dimensions)
        rank = fixed if fixed == len(dimensions) else max(rank, fixed)
    padded = (1,) * (rank - len(shape)) + shape
    merged = len(padded) - rank + 1
    return (prod(padded[:merged]), *padded[merged:])
