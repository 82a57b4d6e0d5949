"""Calls in an expression: of built-ins, of defs, and of ops on tensors or on elements."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from math import prod

from gradloom.compiler.frontend import arithmetic, elements, powers, views
from gradloom.compiler.frontend.builtins import COMPILE_TIME, INSTANT, Function
from gradloom.compiler.frontend.expressions import Evaluator
from gradloom.compiler.frontend.ops import Instance, blaming, enter
from gradloom.compiler.frontend.scope import Label, Scope
from gradloom.compiler.frontend.signatures import match_arguments
from gradloom.compiler.frontend.statements import Body
from gradloom.compiler.frontend.values import (
    Array,
    Misuse,
    Runaway,
    Value,
    arrays_in,
    describe,
    map_arrays,
)
from gradloom.compiler.ir.builder import GraphBuilder
from gradloom.compiler.ir.expr import TRUE, load, loads_in, masked, select
from gradloom.compiler.ir.graph import ALL_IS_WELL
from gradloom.compiler.ir.index import Var, literal
from gradloom.dsl import syntax
from gradloom.dsl.diagnostics import SourceError, Span
from gradloom.dsl.limits import within_resources
from gradloom.dsl.modules import Definition, library_lookup

Arguments = tuple[list[Value], dict[str, Value]]


class Elaborator(Evaluator):
    def call(self, node: syntax.Call, scope: Scope) -> Value:
        function = self.evaluate(node.function, scope)

        def arguments(scope: Scope) -> Arguments:
            named = {keyword.name: self.evaluate(keyword.value, scope) for keyword in node.keywords}
            return self.sequence(node.arguments, scope), named

        positional, named = given = arguments(scope)
        if not isinstance(function, Definition) or function.module.source.in_library:
            function = _overload(function, positional, named, node)
        if isinstance(function, Definition) and isinstance(function.syntax, syntax.Op):
            return self._call_op(function, given, arguments, scope, node)
        if isinstance(function, Definition):
            return self._call_def(function, given, scope, node.span)
        if not callable(function):
            raise SourceError(node.function.span, f"cannot call {describe(function)}")
        if function not in INSTANT:
            for value in (*positional, *named.values()):
                self.budget.weigh(value, node.span)
        return _call_builtin(node.function.span.text, function, positional, named)

    def library_operator(self, node: syntax.Binary, left: Value, scope: Scope) -> Value:
        right = self.evaluate(node.right, scope)
        if node.operator == "**":
            right = powers.exponent(left, right, scope)
        op = _operator_op(node.operator, left, right)
        if op is None:
            return arithmetic.binary(node.operator, left, right)

        def again(scope: Scope) -> Arguments:
            return self.sequence([node.left, node.right], scope), {}

        return self._call_op(op, ([left, right], {}), again, scope, node)

    def _call_def(self, function: Definition, given: Arguments, scope: Scope, span: Span) -> Value:
        """A def sees its arguments alone. On elements, it runs under its caller's guard."""
        with blaming(function, scope):
            arguments = match_arguments(function.syntax, *given)
        label = scope.label.of(span, function.syntax.name)
        inner = replace(enter(function, scope), indices=scope.indices, guard=scope.guard)
        inner = replace(inner, owner=scope.owner, label=Label(label))
        inner.names.update(arguments)
        with blaming(function, scope, arguments):
            for parameter in function.syntax.parameters:
                if parameter.name not in inner.names and parameter.default:
                    inner.names[parameter.name] = self.evaluate(parameter.default, inner)
            returned = Body(self, inner, lambda name: f"{label}.{name}").run(function.syntax.body)
        if returned is None:
            raise Misuse(f"`{function.syntax.name}` ended without `return`")
        return returned.value

    def _call_op(
        self,
        op: Definition,
        given: Arguments,
        evaluate_again: Callable[[Scope], Arguments],
        scope: Scope,
        node: syntax.Expression,
    ) -> Value:
        span, as_written = node.span, scope
        with blaming(op, scope):
            named = match_arguments(op.syntax, *given)
        types = _tensor_types(op.syntax, named)
        arrays = arrays_in([named[name] for name in types])
        label = scope.label.of(span, op.syntax.name)
        if scope.indices and arrays and not any(array.shape for array in arrays):
            scope = scope.for_elements()
            used = frozenset[Var]().union(*(array.indices for array in arrays))
            axes = scope.ordered(used | scope.guard.indices)
            if used:
                return self._call_on_elements(op, named, axes, scope, span)
            # These may be scalars, or elements: an index whose range is 1 or 0 leaves no trace.
            if axes or any(not d.is_pack for type in types.values() for d in type.dimensions):
                with _attempt(scope.builder):
                    return self._call_on_elements(op, named, axes, scope, span)
        if any(array.indices for array in arrays):
            hint = "Subscript all of its tensors, or none."
            raise Misuse(f"`{op.syntax.name}` is given both elements and whole tensors", hint)

        scope = scope.for_tensors()
        if scope.guard.shape:
            with _attempt(scope.builder):
                instance = Instance(self, op, scope, label)
                result = self._call_guarded(instance, named)
                _demand_elementwise(instance)
                return result
            # The guard is about the result's positions, which here are not those of the arguments.
            self.mixers.note(node, as_written, True)
            scope = scope.for_elements()
            named = match_arguments(op.syntax, *evaluate_again(scope))
        return self._call_guarded(Instance(self, op, scope, label), named)

    def _call_guarded(self, instance: Instance, named: Mapping[str, Value]) -> Value:
        """Masks the arguments, so that no NaN leaks into their gradients, and mutes the checks."""
        scope, builder = instance.caller, instance.caller.builder
        if scope.guard.term is TRUE:
            return instance.run(named)
        # Only on demand: it is a reduction, with which the calling op is no longer elementwise.
        anywhere = cache(lambda: scope.for_elements().guard)
        hidden = dict(named)
        for name, type in _tensor_types(instance.syntax, named).items():
            guard = scope.guard if type.dimensions else anywhere()
            hidden[name] = map_arrays(named[name], _masker(guard))
        first = len(builder.checks)
        result = instance.run(hidden)
        for position, check in enumerate(builder.checks[first:], first):
            fault = select(anywhere().term, load(check.tensor, ()), literal(ALL_IS_WELL))
            builder.checks[position] = replace(check, tensor=builder.compute("fault", (), fault))
        return result

    def _call_on_elements(
        self, op: Definition, named: Mapping[str, Value], axes: list[Var], scope: Scope, span: Span
    ) -> Value:
        """Calls the op on tensors of all the elements, which is how it keeps its rule."""
        shape = tuple(var.extent for var in axes)
        declared = _tensor_types(op.syntax, named)
        seen_shape = _fit_rank(shape, [t.dimensions for t in declared.values()])
        label = scope.label.of(span, op.syntax.name)

        def lifted(array: Array) -> Array:
            name = f"{label}.argument"
            tensor = scope.builder.compute(name, axes, _masker(scope.guard)(array).term, span=span)
            whole = Array.of(tensor, array.is_weak).with_axes([axes])
            return views.reshaped(whole, seen_shape).store(scope.builder, name, span)

        arguments = dict(named)
        takes_only_scalars = not any(type.dimensions for type in declared.values())
        for name, type in declared.items():
            varies = any(array.indices for array in arrays_in(named[name]))
            if type.dimensions or takes_only_scalars or varies:
                arguments[name] = map_arrays(named[name], lifted)
        instance = Instance(self, op, scope, label, scalars_take_any_shape=True)
        result = instance.run(arguments)
        _demand_elementwise(instance, all(a.shape == seen_shape for a in arrays_in(result)))

        def element(array: Array) -> Array:
            whole = views.reshaped(array, shape).store(scope.builder, label, span)
            return Array(load(whole.stored, axes), is_weak=array.is_weak)

        return map_arrays(result, element)


def call_op(
    builder: GraphBuilder, op: Definition, arguments: Mapping[str, Value], is_root: bool = False
) -> Value:
    """Adds an op to the graph. Returns its output, or a list of them."""
    name = op.syntax.name
    caller = Scope(builder, op.module, name, is_outside=True)
    with within_resources(f"compile `{name}`"):
        result = Instance(Elaborator(), op, caller, None if is_root else name).run(arguments)
    if is_root and op.rule:  # the copies that carry a rule have lost the names of their indices
        return map_arrays(result, lambda array: array.copy(builder, array.stored.name))
    return result


def default_value(op: Definition, default: syntax.Expression) -> Value:
    """Its source text, if it depends on other parameters."""
    try:
        return Elaborator().evaluate(default, Scope(GraphBuilder(), op.module, op.syntax.name))
    except SourceError:
        return default.span.text


def call_operator(builder: GraphBuilder, symbol: str, left: Value, right: Value) -> Value:
    """An arithmetic operator, as Python code applies it to traced values."""
    if symbol == "**":
        power = library_lookup(syntax.OPERATOR_OPS[symbol])
        assert power
        right = powers.exponent(left, right, Scope(builder, power.module, "`**`", is_outside=True))
    if op := _operator_op(symbol, left, right):
        return call_op(builder, op, match_arguments(op.syntax, [left, right], {}))
    return arithmetic.binary(symbol, left, right)


def _operator_op(symbol: str, left: Value, right: Value) -> Definition | None:
    """The library op that an operator stands for on these operands, if it is not primitive."""
    is_primitive = symbol == "**" and arithmetic.is_small_power(left, right)
    if symbol not in syntax.OPERATOR_OPS or is_primitive or not arrays_in([left, right]):
        return None
    return library_lookup(syntax.OPERATOR_OPS[symbol])


def _overload(
    function: Value, positional: list[Value], named: Mapping[str, Value], node: syntax.Call
) -> Value:
    """Names such as `max` are an op on a tensor, and Python's function on anything else."""
    name = function.syntax.name if isinstance(function, Definition) else node.function.span.text
    if name not in COMPILE_TIME or not positional or not _is_function(function):
        return function
    has_tensor = any(isinstance(value, Array) for value in positional)
    if name in ("min", "max") and len(positional) > 1 and has_tensor:
        a, b = (argument.span.text for argument in (node.arguments * 2)[:2])
        raise Misuse(
            f"`{name}` of a tensor and a second argument could mean two things",
            f"Write `{name}imum({a}, {b})` to compare elements, "
            f"or `{name}({a}, axis={b})` to reduce.",
        )
    return function if isinstance(positional[0], Array) or named else COMPILE_TIME[name]


def _is_function(value: Value) -> bool:
    return isinstance(value, Definition) or callable(value)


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


def _tensor_types(
    op: syntax.Op | syntax.Def, named: Mapping[str, Value]
) -> dict[str, syntax.TensorType]:
    return {p.name: p.type for p in op.parameters if p.type and p.name in named}


@contextmanager
def _attempt(builder: GraphBuilder) -> Iterator[None]:
    """Undoes a block that fails. A real mistake comes up again in whatever is tried next."""
    mark = builder.mark()
    try:
        yield
    except Runaway:
        raise
    except (Misuse, SourceError):
        builder.rewind(mark)


def _demand_elementwise(instance: Instance, keeps_shape: bool = True) -> None:
    if not keeps_shape or not elements.are_elementwise(instance.nodes):
        raise Misuse(
            f"`{instance.syntax.name}` is not elementwise, so it cannot be called on elements",
            "Call it on whole tensors in a statement of its own, or reduce with `for`.",
        )


def _masker(guard: Array) -> Callable[[Array], Array]:
    def mask(array: Array) -> Array:
        if not loads_in(array.term):
            return array
        shape = arithmetic.broadcast(guard.shape, array.shape)
        result = Array(masked(guard.term, array.term), shape, array.is_weak)
        return result.with_axes_of(array) if shape == array.shape else result

    return mask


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
