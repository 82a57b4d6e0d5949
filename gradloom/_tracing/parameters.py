"""What the transforms need to know about the parameters of a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from gradloom._values.quoting import quoted
from gradloom.dsl.diagnostics import Error

Function = Callable[..., Any]


def function_name(fn: Function) -> str:
    return str(getattr(fn, "__name__", type(fn).__name__))


def require_function(transform: str, fn: object) -> None:
    if not callable(fn):
        raise Error(
            f"{transform}: the first argument must be an op or a function, got {quoted(fn)}"
        )


def as_positions(name: str, positions: int | Sequence[int]) -> tuple[int, ...]:
    items: Any = positions if isinstance(positions, list | tuple | range) else [positions]
    if not all(type(item) is int for item in items):
        raise Error(f"`{name}` must be an int or a sequence of ints, got {quoted(positions)}")
    return tuple(items)


def static_positions(fn: Function) -> tuple[int, ...]:
    """An op's attributes and a jitted function's static arguments, also under transforms."""
    positions = getattr(fn, "_static_positions", ())
    if inspect.ismethod(fn):
        return tuple(k - 1 if k > 0 else k for k in positions if k != 0)
    return positions


def static_keys(fn: Function, count: int, by_name: bool = False) -> list[int | str]:
    """Their positions in a call with `count` positional arguments, and if asked, their names."""
    positions = static_positions(fn)
    names = parameter_names(fn, 0) if by_name and positions else []
    named = [names[k] for k in positions if 0 <= k < len(names)]
    return [*(k + count if k < 0 else k for k in positions), *named]


def parameter_names(fn: Function, count: int) -> list[str]:
    """The names of the positional parameters, and made-up ones to reach `count`."""
    names = [p.name for p in _parameters(fn) or () if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return names + [f"arg{position}" for position in range(len(names), count)]


def takes_any_number(fn: Function) -> bool:
    parameters = _parameters(fn)
    return parameters is None or any(p.kind is p.VAR_POSITIONAL for p in parameters)


def _parameters(fn: Function) -> list[inspect.Parameter] | None:
    try:
        return list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):  # some built-in functions do not tell
        return None
