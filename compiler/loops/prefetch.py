"""Fetches the next tile's memory, or the next rows', while these are computed.

A register tile walks memory in strides, which defeats the hardware's prefetcher. So each stage
fetches what comes next in address order, a few cache lines in each pass of its loop.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil

from gradloom.compiler import prices
from gradloom.compiler.ir.dtypes import I64
from gradloom.compiler.ir.expr import Apply, Tensor
from gradloom.compiler.ir.index import Index, Size, index_of, most, typical
from gradloom.compiler.ir.sizes import ceil_div, minimum
from gradloom.compiler.loops.ir import Assign, Prefetch, Register, Statement
from gradloom.compiler.schedule.nest import LoopLevel

_MOST_LINES_AT_ONCE = 32
_MOST_CATCH_UP = 4


@dataclass(frozen=True)
class Stream:
    """The elements `start..start + length` of a buffer."""

    buffer: Tensor
    start: Index
    length: int
    loop: LoopLevel | None = None  # each of its steps fetches them; without one, each tile does

    def part(self, begin: float, end: float) -> Stream:
        first, stop = int(begin * self.length), int(end * self.length)
        return replace(self, start=self.start + first, length=stop - first)


def spread(streams: Sequence[Stream], passes: Size) -> tuple[list[Statement], list[Statement]]:
    """What goes before a loop that makes this many passes, and what goes in each."""
    before: list[Statement] = []
    within: list[Statement] = []
    for number, stream in enumerate(streams):
        line, step = prices.LINE // stream.buffer.dtype.bytes, ceil_div(stream.length, passes)
        # With fewer passes than typical each has more to fetch, up to a point.
        longest = min(most(step), _MOST_CATCH_UP * typical(step))
        if line / 4 <= longest <= line * _MOST_LINES_AT_ONCE:
            name = "ahead" if stream.loop is None else "row.ahead"
            cursor, lines = Register(f"{name}.{number}", I64, 1), ceil(longest / line)
            stride = index_of(minimum(step, lines * line))
            before.append(Assign(cursor, stream.start))
            within.append(Prefetch(stream.buffer, cursor, lines))
            within.append(Assign(cursor, Apply.of("add", [cursor, stride], I64)))
    return before, within
