"""Takes values out of a model's JSON."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar

from gradloom._values.quoting import quoted
from gradloom.dsl.diagnostics import Error

T = TypeVar("T")

_KINDS = {dict: "an object", list: "a list", str: "a string", int: "an integer"}


def field(holder: Any, key: str, kind: type[T], default: T | None = None) -> T:
    """Without a default it is required. A null counts as absent."""
    if not isinstance(holder, dict):
        raise Error(f"expected an object with `{key}`, got {quoted(holder)}")
    value = default if holder.get(key) is None else holder[key]
    if value is None:
        raise Error(f"`{key}` is missing from {quoted(holder)}")
    if not isinstance(value, kind):
        raise Error(f"`{key}` must be {_KINDS[kind]}, got {quoted(value)}")
    return value


def require_distinct(what: str, names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if not name:
            raise Error(f"one of its {what} has no name")
        if name in seen:
            raise Error(f"two of its {what} are named {quoted(name)}")
        seen.add(name)
