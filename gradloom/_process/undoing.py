"""A `with` block whose changes are undone wherever Ctrl-C strikes.

Python runs signal handlers on entering any function written in Python, so an ordinary `__exit__`
can be interrupted before its first line. Here, only builtins run between the block and its undoing.
"""

from __future__ import annotations

import io
import operator
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

T = TypeVar("T")
Undo = list[Callable[[], object]]


class Undoing(Generic[T]):
    """`enter` makes the changes. Before each, it appends a builtin that undoes it to its list."""

    def __init__(self, enter: Callable[[Undo], T]) -> None:
        self._enter = enter
        self._undo: Undo = []
        self._stream = _Stream()
        vars(self._stream)["close"] = partial(deque, map(operator.call, self._undo), 0)

    def __enter__(self) -> T:
        try:
            return self._enter(self._undo)
        except BaseException:
            self._stream.close()
            raise

    @property
    def __exit__(self) -> Callable[..., None]:
        """`with` looks this up before it enters. A stream's is a builtin, which calls `close`."""
        return self._stream.__exit__


class _Stream(io.IOBase):
    closed = True  # or its finaliser would close it too
