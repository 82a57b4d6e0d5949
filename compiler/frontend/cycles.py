"""Statements that read themselves or later ones.

Each tensor that is read early gets a symbol up front. Its shape follows from the ranges of its
indices. Its type is found by running the statements until it stops widening.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Protocol, cast

from gradloom.compiler.frontend.arithmetic import common_dtype
from gradloom.compiler.frontend.ranges import NoRange
from gradloom.compiler.frontend.scope import Scope
from gradloom.compiler.frontend.values import Array, Runaway, Value, as_array
from gradloom.compiler.ir.builder import Mark
from gradloom.compiler.ir.dtypes import BOOL, F64, I64, DType
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.graph import compute, stages_of
from gradloom.compiler.ir.index import Var
from gradloom.compiler.ir.recurrences import in_scans
from gradloom.dsl import syntax
from gradloom.dsl.diagnostics import SourceError
from gradloom.dsl.targets import assigned_names, free_names, variable_name


class Body(Protocol):
    """What a cycle needs of the body that it stands in."""

    scope: Scope

    def execute(self, statement: syntax.Statement) -> object: ...

    def indices_of(
        self, target: syntax.Subscript, value: syntax.Expression
    ) -> tuple[Scope, list[list[Var]]]: ...


@syntax.once_per_node
def _subscripted(statement: syntax.Statement) -> set[str]:
    if not isinstance(statement, syntax.Assign | syntax.Accumulate):
        return set()
    return {
        str(variable_name(node))
        for node, parent in free_names(statement.value)
        if isinstance(parent, syntax.Subscript) and parent.value is node
    }


def _defined(statement: syntax.Statement) -> str | None:
    """The tensor that a statement in index form defines."""
    if isinstance(statement, syntax.Assign) and isinstance(statement.target, syntax.Subscript):
        return assigned_names(statement.target)[0]
    return None


def cycle_at(
    statements: Sequence[syntax.Statement], start: int, scope: Scope
) -> Sequence[syntax.Statement]:
    """The statements from `start` up to the last that one of them reads early, if any does."""
    awaited: set[str] = set()
    defined: set[str | None] = set()
    for end in range(start, len(statements)):
        early = {
            name for name in _subscripted(statements[end]) - defined if name not in scope.names
        }
        if early - awaited:
            awaited |= early & {_defined(statement) for statement in statements[end:]}
        if not awaited:
            break
        defined.add(_defined(statements[end]))
        if awaited <= defined:
            return statements[start : end + 1]
    return ()


class Cycle:
    def __init__(self, body: Body, statements: Sequence[syntax.Statement]) -> None:
        self.body = body
        self.statements = list(statements)
        self.names = body.scope.names
        self.builder = body.scope.builder

    def run(self) -> None:
        self._run_independent_statements()
        symbols = self._find_shapes()
        mark, names = self.builder.mark(), dict(self.names.maps[0])
        failures = []
        # The narrowest type may not do for a start: a state may be a subscript, for one.
        for dtype in (BOOL, I64, F64):
            try:
                start = {name: _retyped(symbol, dtype, True) for name, symbol in symbols.items()}
                self._settle(start, mark, names)
                break
            except Runaway:
                raise
            except SourceError as error:
                failures.append(error)
        else:
            raise max(failures, key=lambda error: error.span.start)
        in_scans(list(stages_of(self.builder.nodes[mark.nodes :])))  # refuses a bad cycle

    def _settle(self, symbols: dict[str, Array], mark: Mark, names: dict[str, Value]) -> None:
        """Runs the statements afresh until the types of the symbols stop widening."""
        while True:
            self.builder.cut(mark)
            self.names.maps[0] = dict(names)
            wider = self._run_once(dict(symbols))
            if wider == symbols:
                self.names.update(symbols)
                return
            symbols = wider

    def _run_independent_statements(self) -> None:
        """Sizes and the like may stand between the statements that need them."""
        dependent = {_defined(statement) for statement in self.statements}
        for statement in list(self.statements):
            if _defined(statement):
                continue
            if any(variable_name(node) in dependent for node, _ in free_names(statement)):
                if isinstance(statement, syntax.Assign | syntax.Accumulate):
                    dependent.update(assigned_names(statement.target))
            else:
                self.body.execute(statement)
                self.statements.remove(statement)

    def _find_shapes(self) -> dict[str, Array]:
        unknown = {_defined(s): s for s in self.statements if _defined(s)}
        symbols: dict[str, Array] = {}
        with self._visible(symbols):
            while unknown:
                count = len(unknown)
                for name, statement in list(unknown.items()):
                    with suppress(NoRange):
                        symbols[str(name)] = self._symbol(statement)
                        del unknown[name]
                if len(unknown) == count:
                    self._symbol(next(iter(unknown.values())))  # raises, this time for good
        return symbols

    def _symbol(self, statement: syntax.Statement) -> Array:
        assert isinstance(statement, syntax.Assign)
        assert isinstance(statement.target, syntax.Subscript)
        scope, groups = self.body.indices_of(statement.target, statement.value)
        shape = tuple(var.extent for group in groups for var in group)
        return Array.of(Tensor(scope.label.name, shape, BOOL), is_weak=True).with_axes(groups)

    def _run_once(self, symbols: dict[str, Array]) -> dict[str, Array]:
        """Widens each symbol at once, so that a type travels down a long cycle in one run."""
        with self._visible(symbols):
            for statement in self.statements:
                self.body.execute(statement)
                if name := _defined(statement):
                    value = as_array(self.names[name])
                    symbols[name] = symbol = _widened(symbols[name], value)
                    if value.shape != symbol.shape:
                        raise SourceError(statement.span, f"the shape of `{name}` is ambiguous")
                    converted = value.to(symbol.dtype).store(self.builder, symbol.stored.name)
                    axes = tuple(map(Var, symbol.index_names, symbol.shape))
                    copy = compute(symbol.stored, axes, converted.at(axes), span=statement.span)
                    self.builder.nodes.append(copy)
                    self.names[name] = symbol
        return symbols

    @contextmanager
    def _visible(self, symbols: dict[str, Array]) -> Iterator[None]:
        self.names.maps.append(cast(dict[str, Value], symbols))  # only the first map is written
        try:
            yield
        finally:
            self.names.maps.pop()


def _widened(symbol: Array, value: Array) -> Array:
    dtype, is_weak = common_dtype([symbol, value]), symbol.is_weak and value.is_weak
    if symbol.is_weak and not value.is_weak:
        dtype = value.dtype
    if (dtype, is_weak) == (symbol.dtype, symbol.is_weak):
        return symbol
    return _retyped(symbol, dtype, is_weak)


def _retyped(symbol: Array, dtype: DType, is_weak: bool) -> Array:
    return Array.of(Tensor(symbol.stored.name, symbol.shape, dtype), is_weak).with_axes_of(symbol)
