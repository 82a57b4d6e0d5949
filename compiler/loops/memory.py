"""Places buffers in one block of memory, so that those not live together can overlap."""

from __future__ import annotations

from bisect import insort
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from gradloom.compiler import prices
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.loops.ir import ALIGNMENT

_LARGE_BYTES = 1 << 20
_MOST_AHEAD = 256  # every other buffer is compared with these, so this keeps the time linear

Placement = tuple[dict[Tensor, int], int]  # the offsets, and where the block ends


class _Lease(NamedTuple):
    """A range of bytes, from one step to another."""

    begin: int
    end: int
    first: int
    last: int


def place(steps: Sequence[Collection[Tensor]], start: int = 0) -> Placement:
    """Takes the buffers that each step uses.

    In the order of their steps, small buffers can leave only gaps that a large one does not fit.
    Placing the largest ahead of their turn mostly does better, but not always.
    """
    lives: dict[Tensor, tuple[int, int]] = {}
    for step, buffers in enumerate(steps):
        for buffer in _largest_first(buffers):
            lives[buffer] = lives[buffer][0] if buffer in lives else step, step
    large = _largest_first(buffer for buffer in lives if buffer.most_bytes >= _LARGE_BYTES)
    choices = [[], large[:_MOST_AHEAD]] if large else [[]]
    return min((_placed(lives, ahead, start) for ahead in choices), key=lambda placed: placed[1])


def _largest_first(buffers: Iterable[Tensor]) -> list[Tensor]:
    return sorted(buffers, key=lambda buffer: -buffer.most_bytes)


def _placed(
    lives: Mapping[Tensor, tuple[int, int]], ahead: Sequence[Tensor], start: int
) -> Placement:
    offsets: dict[Tensor, int] = {}
    leases: list[_Lease] = []
    end, now = start, -1
    for buffer in dict.fromkeys([*ahead, *lives]):
        (first, last), size = lives[buffer], _padded(buffer)
        if len(offsets) >= len(ahead) and first > now:  # time now only goes forward
            leases, now = [lease for lease in leases if lease.last >= first], first
        offsets[buffer] = offset = _tightest_gap(leases, start, size, first, last)
        insort(leases, _Lease(offset, offset + size, first, last))
        end = max(end, offset + size)
    return offsets, end


def _padded(buffer: Tensor) -> int:
    size = -(-buffer.most_bytes // ALIGNMENT) * ALIGNMENT
    # Buffers whole pages apart would compete for the same cache sets.
    return size + 5 * ALIGNMENT if size % prices.PAGE == 0 else size


def _tightest_gap(leases: Iterable[_Lease], start: int, size: int, first: int, last: int) -> int:
    gaps = []
    for begin, end, since, until in leases:
        if end > start and since <= last and first <= until:
            if begin - start >= size:
                gaps.append((begin - start, start))
            start = end
    return min(gaps)[1] if gaps else start
