"""How much a `.loom` file may ask for. Past any of these, it is refused before the work is done."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from gradloom.dsl.diagnostics import Error, OutOfMemory

LONGEST_SOURCE = 1 << 22  # bytes of a file, or characters of a text
LONGEST_NAME = 255
DEEPEST_NESTING = 100  # of brackets, of blocks, of imports, and of lists in lists
DEEPEST_TREE = 200  # of syntax, where each `elif` is a level, but all of `a + b + ...` is one
DEEPEST_CALL = 48

HIGHEST_RANK = 64  # as in NumPy
MOST_ELEMENTS = 1 << 47  # no address space holds more, and offsets stay far from 64 bits

LONGEST_LIST = 1 << 20  # counting the items of the lists in it
MOST_STEPS = 1_000_000  # of compile-time work, for one call from Python
STEPS_PER_STATEMENT = 500  # on top of those, so that a long file may do more than a short one


@contextmanager
def within_resources(task: str) -> Iterator[None]:
    """The caller may have left less stack or memory than the limits above count on."""
    try:
        yield
    except Error:  # one for lack of memory is a MemoryError too
        raise
    except RecursionError:
        raise Error(
            f"Python's stack is too deep to {task}\n"
            "Call it from a shallower place, or raise `sys.setrecursionlimit`."
        ) from None
    except MemoryError:
        raise OutOfMemory(f"there is not enough memory to {task}") from None
