"""The nesting of arguments and results, as the JSON of a manifest.

A tensor is "tensor" and None is null. A container is {"list": [...]}, {"tuple": [...]} or
{"dict": [[key, child], ...]}.
"""

from __future__ import annotations

from types import NoneType
from typing import Any

from gradloom._trees import Structure
from gradloom.dsl.diagnostics import Error


def encode_nesting(structure: Structure) -> Any:
    if structure is None:
        return "tensor"
    kind, keys, parts = structure
    children = [encode_nesting(part) for part in parts]
    if issubclass(kind, dict):
        for key in keys:
            if not isinstance(key, str | int):
                raise Error(f"export: a dict's keys must be strings or integers, got {key!r:.60}")
        return {"dict": [[key, child] for key, child in zip(keys, children)]}
    if kind is NoneType:
        return None
    return {"list" if issubclass(kind, list) else "tuple": children}


def decode_nesting(nesting: Any) -> Structure:
    match nesting:
        case None:
            return NoneType, (), ()
        case {"dict": items}:
            keys = tuple(key for key, _ in items)
            return dict, keys, tuple(decode_nesting(child) for _, child in items)
        case {"list": children}:
            return list, (), tuple(map(decode_nesting, children))
        case {"tuple": children}:
            return tuple, (), tuple(map(decode_nesting, children))
    return None
