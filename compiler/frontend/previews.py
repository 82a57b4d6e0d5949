"""Remembers the values that a search for ranges has come across.

That search evaluates an expression to learn its shape, and then it is evaluated in earnest. Unless
the second run skips the searches inside it, each level of nesting doubles the work.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from types import EllipsisType

from gradloom.compiler.frontend.scope import Scope
from gradloom.compiler.frontend.values import Array, Pack, Value, is_number
from gradloom.dsl import syntax
from gradloom.dsl.targets import names_read


class Previews:
    """A value for an expression, which holds wherever its names stand for the like."""

    def __init__(self) -> None:
        self._by_node: dict[syntax.Node, dict[Hashable, Value]] = {}

    def recall(self, node: syntax.Node, scope: Scope) -> Value | EllipsisType:
        """Ellipsis if there is none."""
        known = self._by_node.get(node)
        return known.get(_key(node, scope), ...) if known else ...

    def note(self, node: syntax.Node, scope: Scope, value: Value) -> Value:
        self._by_node.setdefault(node, {})[_key(node, scope)] = value
        return value


def _key(node: syntax.Node, scope: Scope) -> Hashable:
    values = (scope.names.get(name, ...) for name in names_read(node))
    return bool(scope.indices), *map(_outline, values)


def _outline(value: Value | EllipsisType) -> Hashable:
    """All about a value that the shape or the kind of a result can depend on."""
    if isinstance(value, Array):
        return value.shape, value.dtype, value.is_weak, value.groups, value.indices
    if isinstance(value, Pack):
        return tuple(map(_outline, value))
    if isinstance(value, list | dict):
        return _Same(value)
    # Python holds 1, 1.0 and True to be equal.
    return ("number", repr(value)) if is_number(value) else value


@dataclass(frozen=True, eq=False)
class _Same:
    """A key for one object, however long. Holding it keeps its `id` from being used again."""

    value: object

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value
