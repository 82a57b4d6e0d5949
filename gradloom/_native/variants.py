"""The code of one function for each kind of call, within a bound."""

from __future__ import annotations

import itertools
import sys
import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

from gradloom._native.size_advice import Shapes, WrittenCall, advice

Code = TypeVar("Code")

MOST_VARIANTS = 256
WARN_AT_COMPILATION = 100
WARN_AT_SIZES = 12  # calls that differ in nothing else, for which a Dim is the cure


@dataclass
class _Variant(Generic[Code]):
    code: Code
    last_use: int


class Variants(Generic[Code]):
    """Forgets what was used least recently. It takes no lock, which a fork could leave held."""

    def __init__(self, name: str | None = None) -> None:
        """With the name of a function, it warns if that keeps compiling."""
        self._name = name
        self._variants: dict[Hashable, _Variant[Code]] = {}
        self._clock, self._recompilations = itertools.count(), Recompilations()

    def __len__(self) -> int:
        return len(self._variants)

    @property
    def is_half_full(self) -> bool:
        """If so, the owner drops its shortcuts to the code whenever it adds more.

        They would keep evicted code alive, and hide from `get` which code is still in use.
        """
        return len(self) >= MOST_VARIANTS // 2

    def get(self, key: Hashable) -> Code | None:
        if (variant := self._variants.get(key)) is None:
            return None
        variant.last_use = next(self._clock)
        return variant.code

    def add(self, key: Hashable, code: Code, call: WrittenCall | None = None) -> None:
        self._variants[key] = _Variant(code, next(self._clock))
        by_age = sorted(self._variants.copy().items(), key=lambda item: item[1].last_use)
        for oldest, _ in by_age[:-MOST_VARIANTS]:
            self._variants.pop(oldest, None)
        if self._name is not None:
            self._recompilations.count(self._name, call)

    def cache_clear(self) -> None:
        self._variants.clear()


class Recompilations:
    """Warns, once, about a function that is compiled again and again."""

    def __init__(self) -> None:
        self._numbers, self._warnings = itertools.count(1), itertools.count()
        self._shapes: dict[object, dict[Shapes, None]] = {}  # by all else about a call

    def count(self, name: str, call: WrittenCall | None = None) -> None:
        number = next(self._numbers)
        if call and number <= WARN_AT_COMPILATION:
            seen = self._shapes.setdefault(call.form(), {})
            seen[call.shapes()] = None
            if len(seen) == WARN_AT_SIZES:
                self._warn(
                    f"{name} keeps recompiling: {WARN_AT_SIZES} times so far for calls that differ "
                    f"only in sizes. To compile once for all of them:\n{advice(call, list(seen))}"
                )
        if number == WARN_AT_COMPILATION:
            self._warn(
                f"{name} keeps recompiling: {WARN_AT_COMPILATION} times so far, once for each new "
                "shape, type or compile-time value. Pad arrays to a few sizes, and pass numbers "
                "that change as run-time arguments."
            )

    def _warn(self, message: str) -> None:
        if next(self._warnings) == 0:
            warnings.warn(message, RuntimeWarning, stacklevel=_depth_of_user_code())


_by_function: WeakKeyDictionary[object, Recompilations] = WeakKeyDictionary()


def recompilations_of(fn: object) -> Recompilations | None:
    """For gradients outside `jit`, which are often of a new closure over the same code."""
    try:
        return _by_function.setdefault(getattr(fn, "__code__", fn), Recompilations())
    except TypeError:  # it cannot be a weak key
        return None


def _depth_of_user_code() -> int:
    depth, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("gradloom."):
        depth, frame = depth + 1, frame.f_back
    return depth
