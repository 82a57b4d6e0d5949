"""The default floating-point mode for Python, NumPy and LLVM, while they work on a program.

Otherwise a caller that flushes subnormals, or rounds another way, would change how literals are
read and constants are folded, and the caches would keep that. Machine code sees to its own mode.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_FENV_BYTES = 128  # more than any system's `fenv_t`


def is_default_float_mode() -> bool:
    smallest, epsilon = sys.float_info.min, sys.float_info.epsilon
    keeps_subnormals = smallest / 2 * 2 == smallest
    return keeps_subnormals and 1 + epsilon / 4 == 1 == 1 - epsilon / 8


def reset_float_mode(undo: list[Callable[[], object]]) -> None:
    """First appends a builtin that brings the thread's mode back, if that is another."""
    if not is_default_float_mode():
        libc, saved = ctypes.CDLL(None), ctypes.create_string_buffer(_FENV_BYTES)
        libc.fegetenv(saved)
        undo.append(functools.partial(libc.fesetenv, saved))
        libc.fesetenv(libc["_FE_DFL_ENV"] if sys.platform == "darwin" else ctypes.c_void_p(-1))


def in_default_float_mode(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        undo: list[Callable[[], object]] = []
        try:
            reset_float_mode(undo)
            return function(*args, **kwargs)
        finally:
            if undo:
                undo[0]()

    return call
