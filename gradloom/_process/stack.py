"""Tells a stack that was too full to trace on from the recursion of the function being traced."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from gradloom.dsl.diagnostics import Error
from gradloom.dsl.limits import within_resources

# Their frames count for whoever called them.
_LIBRARIES = sys.stdlib_module_names | {"numpy", "lark"}
_MANY_FRAMES = 50


@contextmanager
def within_stack(name: str) -> Iterator[None]:
    """Turns a RecursionError into an Error, unless the user's own code is its cause."""
    try:
        yield
    except (RecursionError, Error) as error:  # an op makes an Error of one that strikes inside it
        if (overflow := _overflow_behind(error)) and _is_users(error):
            raise overflow.with_traceback(error.__traceback__) from None
        with within_resources(f"compile {name}"):
            raise


def _overflow_behind(error: BaseException | None) -> RecursionError | None:
    while error and not isinstance(error, RecursionError):
        error = error.__context__
    return error if isinstance(error, RecursionError) else None


def _is_users(error: Exception) -> bool:
    """Whether their code raised it, or had filled much of the stack when ours did."""
    count, is_theirs = 0, False
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if (package := frame.f_globals.get("__name__", "").partition(".")[0]) not in _LIBRARIES:
            is_theirs = package != "gradloom"
        count += is_theirs
    return is_theirs or count >= _MANY_FRAMES
