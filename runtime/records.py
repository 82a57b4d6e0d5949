"""Parsed JSON as dataclasses, checked against their annotations."""

from __future__ import annotations

import functools
from dataclasses import MISSING, fields, is_dataclass
from typing import Any, get_args, get_origin, get_type_hints

from gradloom.dsl.diagnostics import Error

_KINDS = {
    dict: "an object",
    list: "a list",
    str: "a string",
    bool: "true or false",
    int: "a whole number, from 0 and below 2^63",
}
_annotations = functools.cache(get_type_hints)


def as_record(kind: Any, value: Any, path: str = "") -> Any:
    """Ignores unknown keys, so a later release can add some. `path` locates `value` in errors."""
    if kind is Any:
        return value
    expected: Any = dict if is_dataclass(kind) else get_origin(kind) or kind
    if type(value) is not expected or (kind is int and value not in range(1 << 63)):
        raise Error(f"`{path}` must be {_KINDS[expected]}")
    if expected is list:
        return [as_record(get_args(kind)[0], item, f"{path}[{k}]") for k, item in enumerate(value)]
    if expected is not dict:
        return value
    parts = {}
    for field in fields(kind):
        place = f"{path}.{field.name}" if path else field.name
        if field.name in value:
            parts[field.name] = as_record(_annotations(kind)[field.name], value[field.name], place)
        elif field.default_factory is MISSING:
            raise Error(f"`{place}` is missing")
    return kind(**parts)
