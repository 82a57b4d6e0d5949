"""The primitives on an integer's bits: their values, their ranges, and their forms as indices.

A shift by a count outside the width, negative or not, moves every bit out.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gradloom.compiler.ir.dtypes import F32, F64, I32, I64
from gradloom.compiler.ir.index import Index, literal

_Ends = tuple[int, int]  # of a range, both included

SHIFTS = ("shift_left", "shift_right", "shift_right_logical")
# What `bit_cast` makes of each type.
SAME_WIDTH = {F32: I32, I32: F32, F64: I64, I64: F64}

# The algebra is exact where i64 wraps, so it takes no factor or divisor that comes near.
_MOST_INDEX_BITS = 60


def _shift_right_logical(value: Any, count: Any) -> Any:
    unsigned = f"u{value.itemsize}"
    return (value.view(unsigned) >> count.view(unsigned)).view(value.dtype)


BIT_FOLDS: dict[str, Callable[..., Any]] = {
    "bit_and": np.bitwise_and,
    "bit_or": np.bitwise_or,
    "bit_xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "shift_right_logical": _shift_right_logical,
}


def bits_as_index(op: str, a: Index, b: Index) -> Index | None:
    """In terms of `*`, `//` and `%`, which takes a constant count or mask."""
    if op not in SHIFTS and a.low == a.high:
        a, b = b, a
    if b.low != b.high or b.low.bit_length() > _MOST_INDEX_BITS:
        return None
    if op not in SHIFTS:
        return _masked(op, a, b.low)
    if not 0 <= b.low <= _MOST_INDEX_BITS or (op == "shift_right_logical" and a.low < 0):
        return None
    return a * (1 << b.low) if op == "shift_left" else a // (1 << b.low)


def _masked(op: str, index: Index, mask: int) -> Index | None:
    """One run of ones cuts an index into three fields, and acts on the middle one."""
    if mask == 0:
        return literal(0) if op == "bit_and" else index
    start = mask & -mask  # the worth of the run's lowest bit,
    stop = mask + start  # and of the bit above it: 0 if the run takes in the sign
    if stop < 0 or stop.bit_count() > 1:
        return None
    field = (index // start % (stop // start) if stop else index // start) * start
    if op == "bit_and":
        return field
    others = index % start + (index // stop * stop if stop else 0)
    return others + mask if op == "bit_or" else others + mask - field


def range_of_bits(op: str, a: _Ends, b: _Ends, width: int) -> _Ends:
    """A range that holds the result, unless it exceeds the type: then the result may wrap."""
    if op in SHIFTS:
        return _range_of_shift(op, a, b, width)
    natural = [high for low, high in (a, b) if low >= 0]
    if op == "bit_and" and natural:
        return 0, min(natural)
    limit = 1 << max(max(end, ~end).bit_length() for end in (*a, *b))
    return 0 if len(natural) == 2 else -limit, limit - 1


def _range_of_shift(op: str, values: _Ends, counts: _Ends, width: int) -> _Ends:
    fewest = min(max(counts[0], 0), width)
    most = width if counts[0] < 0 else min(counts[1], width)
    if op == "shift_right_logical" and values[0] < 0:
        values = 0, (1 << width) - 1
    ends = [v << n if op == "shift_left" else v >> n for v in values for n in (fewest, most)]
    return min(ends), max(ends)
