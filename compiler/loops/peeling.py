"""Cuts a loop into its edges and an interior in which no bounds test is left.

    for w in 0..56: x[w - 1] ?? 0    ->    w = 0: 0;  for w in 1..56: x[w - 1]

There is one interior, and one segment on either side however many cases the edge has, so the code
does not grow with the size of a window.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from gradloom.compiler.ir.index import Index, Var


@dataclass(frozen=True)
class Segment:
    """The steps `first..stop` of a loop, each of which covers `size` values."""

    first: int
    stop: int
    size: int


def segments(extent: int, step: int, interior: range | None = None) -> list[Segment]:
    whole, rest = divmod(extent, step)
    cuts = {0, whole}
    if interior is not None:
        first, stop = -(-interior.start // step), interior.stop // step
        cuts |= {min(first, whole), min(max(first, stop), whole)}
    found = [Segment(first, stop, step) for first, stop in pairwise(sorted(cuts))]
    return [*found, Segment(whole, whole + 1, rest)] if rest else found


def interior_of(var: Var, tests: Iterable[Index]) -> range | None:
    """The longest stretch on which each test `index >= 0` has one outcome, if it is long."""
    zones = [(0, 0), (var.extent, var.extent)]
    for test in tests:
        if slope := test.slope(var):
            rest = test - var * slope
            # Between these two values, the outcome changes or depends on other variables.
            if slope > 0:
                first, stop = -(rest.high // slope), -(rest.low // slope)
            else:
                first, stop = rest.low // -slope + 1, rest.high // -slope + 1
            first, stop = max(first, 0), min(stop, var.extent)
            if 0 <= stop - first <= var.extent // 2:
                zones.append((first, stop))
    gaps, reached = [], 0
    for first, stop in sorted(zones):
        gaps.append(range(reached, first))
        reached = max(reached, stop)
    longest = max(gaps, key=len)
    return longest if var.extent > len(longest) >= var.extent / 3 else None
