"""The names that are visible at a point of an op, and what is known to hold there."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from gradloom.compiler.frontend.arithmetic import both
from gradloom.compiler.frontend.builtins import COMPILE_TIME, CONSTANTS
from gradloom.compiler.frontend.values import Array, Misuse, Value, as_array
from gradloom.compiler.ir.builder import GraphBuilder
from gradloom.compiler.ir.index import Var
from gradloom.dsl.diagnostics import SourceError, Span, suggest
from gradloom.dsl.modules import Module

ALWAYS = as_array(True)


@dataclass(frozen=True)
class Scope:
    builder: GraphBuilder
    module: Module
    owner: str  # the op that messages name
    depth: int = 0  # of calls
    names: ChainMap[str, Value] = field(default_factory=ChainMap)
    indices: tuple[Var, ...] = ()  # outermost first
    guard: Array = ALWAYS  # where the expression at hand is not in a branch that is not taken
    label: str = "t"  # names the tensors that the statement at hand needs on the way
    is_outside: bool = False  # the caller is Python

    def knows(self, name: str) -> bool:
        is_builtin = name in CONSTANTS or name in COMPILE_TIME
        return name in self.names or is_builtin or self.module.lookup(name) is not None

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
        return replace(self, guard=both(self.guard, condition))

    def ordered(self, variables: frozenset[Var]) -> list[Var]:
        return [var for var in self.indices if var in variables]


@contextmanager
def located(span: Span) -> Iterator[None]:
    try:
        yield
    except Misuse as misuse:
        raise SourceError(span, misuse.message, misuse.hint) from None
