"""The names that are visible at a point of an op, and what is known to hold there."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from gradloom.compiler.frontend.arithmetic import both, broadcast
from gradloom.compiler.frontend.builtins import COMPILE_TIME, CONSTANTS
from gradloom.compiler.frontend.values import (
    Array,
    Misuse,
    Runaway,
    Value,
    as_array,
    broadcast_axes,
)
from gradloom.compiler.ir.builder import GraphBuilder
from gradloom.compiler.ir.expr import TRUE, all_of, conjuncts, load
from gradloom.compiler.ir.graph import Node
from gradloom.compiler.ir.index import Var
from gradloom.dsl.diagnostics import SourceError, Span, suggest
from gradloom.dsl.modules import Module

ALWAYS = as_array(True)


@dataclass(frozen=True)
class Label:
    """Names the tensors of one statement, for the printed graph."""

    name: str
    value: Span | None = None  # the statement's right side

    def of(self, span: Span, part: str) -> str:
        """In `y = 1 / sum(...)` the sum is `y.sum`; in `y = sum(...)` it is `y` itself."""
        return self.name if span == self.value else f"{self.name}.{part}"


@dataclass(frozen=True)
class Scope:
    builder: GraphBuilder
    module: Module
    owner: str  # the op that messages name
    depth: int = 0  # of calls
    names: ChainMap[str, Value] = field(default_factory=ChainMap)
    indices: tuple[Var, ...] = ()  # outermost first
    guard: Array = ALWAYS  # where the expression at hand is not in a branch that is not taken
    label: Label = Label("t")
    is_outside: bool = False  # the caller is Python

    def knows(self, name: str) -> bool:
        is_builtin = name in CONSTANTS or name in COMPILE_TIME
        return name in self.names or is_builtin or self.module.lookup(name) is not None

    @property
    def in_library(self) -> bool:
        """Whether this is the library's own code, whose details no message should show."""
        return self.module.source.in_library and not self.is_outside

    def has_value(self, name: str) -> bool:
        """Unlike a function's name, which an index or a tensor may shadow."""
        return name in self.names or name in CONSTANTS

    def lookup(self, name: str) -> Value:
        if name in self.names:
            return self.names[name]
        found = CONSTANTS.get(name) or self.module.lookup(name) or COMPILE_TIME.get(name)
        if found is None:
            raise Misuse(f"`{name}` is not defined", self.suggest(name))
        return found

    def suggest(self, name: str) -> str | None:
        others = [*self.module.visible_names(), *COMPILE_TIME, *CONSTANTS]
        return suggest(name, self.names) or suggest(name, others)

    def binding(self, names: Mapping[str, Value], indices: tuple[Var, ...] = ()) -> Scope:
        return replace(
            self, names=self.names.new_child(dict(names)), indices=self.indices + indices
        )

    def where(self, condition: Value) -> Scope:
        fits = _broadcasts(self.guard, as_array(condition))
        return replace(self, guard=both((self if fits else self.for_elements()).guard, condition))

    def for_elements(self) -> Scope:
        """A whole-tensor guard says only that an element matters if any position is taken."""
        guard = self.guard
        if not guard.shape:
            return self
        axes, over = self.ordered(guard.indices), broadcast_axes(guard.shape)
        taken = self.builder.compute(f"{self.label.name}.taken", axes, guard.term, "max", over)
        return replace(self, guard=Array(load(taken, axes)))

    def for_tensors(self) -> Scope:
        """A whole tensor is computed once for all indices, so conditions on them do not hold."""
        if self.guard is ALWAYS:
            return self
        parts = [c for c in conjuncts(self.guard.term) if c.variables.isdisjoint(self.indices)]
        return replace(self, guard=Array(all_of(parts), self.guard.shape))

    def protect(self, nodes: Iterable[Node]) -> None:
        """No mask covers these nodes, so under a guard their gradients must keep zeros at zero."""
        if self.guard.term is not TRUE:
            self.builder.partly_taken.update(tensor for node in nodes for tensor in node.writes)

    def store(self, array: Array, name: str, span: Span) -> Array:
        if array.tensor is None:
            array = array.copy(self.builder, name, span)
            self.protect(self.builder.nodes[-1:])
        return array

    def ordered(self, variables: frozenset[Var]) -> list[Var]:
        return [var for var in self.indices if var in variables]


def _broadcasts(*arrays: Array) -> bool:
    with suppress(Misuse):
        broadcast(*(array.shape for array in arrays))
        return True
    return False


@contextmanager
def located(span: Span) -> Iterator[None]:
    try:
        yield
    except Misuse as misuse:
        raise SourceError(span, misuse.message, misuse.hint) from None
    except RecursionError:
        hint = "Give some of its parts names, in statements of their own."
        raise Runaway(span, "this nests too deeply for Python's stack", hint) from None
