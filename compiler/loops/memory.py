"""Places buffers in one block of memory, so that those not live together can overlap."""

from __future__ import annotations

from bisect import insort
from collections.abc import Collection, Sequence

from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.loops.ir import ALIGNMENT

_PAGE = 4096


def place(steps: Sequence[Collection[Tensor]], start: int = 0) -> tuple[dict[Tensor, int], int]:
    """Takes the buffers that each step uses. Returns their offsets, and where the block ends."""
    last_use = {buffer: step for step, buffers in enumerate(steps) for buffer in buffers}
    offsets: dict[Tensor, int] = {}
    live: list[tuple[int, int]] = []
    end = start
    for step, buffers in enumerate(steps):
        for buffer in sorted((b for b in buffers if b not in offsets), key=lambda b: -b.most_bytes):
            offsets[buffer] = offset = _tightest_gap(live, start, _padded(buffer))
            insort(live, (offset, offset + _padded(buffer)))
            end = max(end, offset + _padded(buffer))
        for buffer in buffers:
            if last_use[buffer] == step:
                live.remove((offsets[buffer], offsets[buffer] + _padded(buffer)))
    return offsets, end


def _padded(buffer: Tensor) -> int:
    size = -(-buffer.most_bytes // ALIGNMENT) * ALIGNMENT
    # Buffers whole pages apart would compete for the same cache sets.
    return size + 5 * ALIGNMENT if size % _PAGE == 0 else size


def _tightest_gap(live: Sequence[tuple[int, int]], start: int, size: int) -> int:
    starts = [start, *(end for _, end in live)]
    gaps = [(stop - begin, begin) for begin, (stop, _) in zip(starts, live) if stop - begin >= size]
    return min(gaps)[1] if gaps else starts[-1]
