"""Remembers the values that a search for ranges has come across.

That search evaluates an expression to learn its shape, and then it is evaluated in earnest. Unless
the second run skips the searches inside it, each level of nesting doubles the work.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from types import EllipsisType

from gradloom.compiler.frontend.scope import Scope
from gradloom.compiler.frontend.values import Array, Pack, Value, is_number
from gradloom.dsl import syntax
from gradloom.dsl.targets import names_read


class Previews:
    """A value for an expression, which holds wherever its names stand for the like."""

    def __init__(self) -> None:
        # With the values of the names, which keeps the `id` of each from being used again.
        self._known: dict[Hashable, tuple[Value, Mapping[str, Value]]] = {}

    def recall(self, node: syntax.Node, scope: Scope) -> Value | EllipsisType:
        """Ellipsis if there is none."""
        return self._known.get(_key(node, scope), (..., {}))[0]

    def note(self, node: syntax.Node, scope: Scope, value: Value) -> Value:
        self._known[_key(node, scope)] = value, {n: scope.names.get(n) for n in names_read(node)}
        return value


def _key(node: syntax.Node, scope: Scope) -> Hashable:
    return node, bool(scope.indices), *(_outline(scope.names.get(n, ...)) for n in names_read(node))


def _outline(value: Value | EllipsisType) -> Hashable:
    """All about a value that the shape or the kind of a result can depend on."""
    if isinstance(value, Array):
        return value.shape, value.dtype, value.is_weak, value.groups, value.indices
    if isinstance(value, Pack):
        return tuple(map(_outline, value))
    if isinstance(value, list | dict):
        return "object", id(value)
    # Python holds 1, 1.0 and True to be equal.
    return ("number", repr(value)) if is_number(value) else value
