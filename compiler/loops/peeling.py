"""Cuts a loop into its edges and an interior in which no bounds test is left.

    for w in 0..56: x[w - 1] ?? 0    ->    w = 0: 0;  for w in 1..56: x[w - 1]

There is one interior, and one segment on either side however many cases the edge has, so the code
does not grow with the size of a window.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from gradloom.compiler.ir.index import Index, Size, Var, most, size_of
from gradloom.compiler.ir.shapes import is_fixed
from gradloom.compiler.ir.sizes import at_most, ceil_div, ends, maximum, minimum

Stretch = tuple[Size, Size]  # the first value, and the one after the last


@dataclass(frozen=True)
class Segment:
    """`count` steps of a loop. Step `k` covers `size` values, from `(first + k) * stride` on."""

    first: Size
    count: Size
    stride: int
    size: Size


def segments(extent: Size, step: int, interior: Stretch | None, short_step: int) -> list[Segment]:
    """If the extent varies, what whole steps leave over is taken in short ones."""
    if not isinstance(extent, int):
        found = _varying_segments(extent, step, interior, short_step)
        return [segment for segment in found if not at_most(segment.count, 0)]
    whole, rest = divmod(extent, step)
    cuts = {0, whole}
    if interior is not None:
        first, stop = -(-most(interior[0]) // step), most(interior[1]) // step
        cuts |= {min(first, whole), min(max(first, stop), whole)}
    found = [Segment(first, stop - first, step, step) for first, stop in pairwise(sorted(cuts))]
    return [*found, Segment(whole, 1, step, rest)] if rest else found


def _varying_segments(
    extent: Index, step: int, interior: Stretch | None, short: int
) -> list[Segment]:
    start, stop = interior or (0, extent)
    first, last = ceil_div(maximum(start, 0), step), size_of(minimum(stop, extent) // step)
    length = maximum(extent, 0)
    edge = minimum(first, length // step)
    done = maximum(last, edge) * (step // short)
    rest = size_of(length % short)
    left = length // short - done if interior else length % step // short
    return [
        Segment(0, edge, step, step),
        Segment(first, size_of(last - first), step, step),
        Segment(size_of(done), size_of(left), short, short),
        Segment(size_of(length // short), ceil_div(rest, short), short, rest),
    ]


def interior_of(var: Var, tests: Iterable[Index]) -> Stretch | None:
    """The longest stretch on which each test `index >= 0` has one outcome, if it is long."""

    def length(stretch: Stretch) -> int:
        return most(stretch[1]) - most(stretch[0])

    extent = most(var.extent)
    zones: list[Stretch] = [(0, 0), (var.extent, var.extent)]
    for test in tests:
        if slope := test.slope(var):
            low, high = ends(test - var * slope)
            # Between these two values, the outcome changes or depends on other variables.
            if slope > 0:
                first, stop = -(high // slope), -(low // slope)
            else:
                first, stop = low // -slope + 1, high // -slope + 1
            zone = max(first, 0, key=most), min(stop, var.extent, key=most)
            if (var.varies or is_fixed(zone)) and 0 <= length(zone) <= extent // 2:
                zones.append(zone)
    gaps: list[Stretch] = []
    reached: Size = 0
    for first, stop in sorted(zones, key=lambda zone: tuple(map(most, zone))):
        gaps.append((reached, first))
        reached = max(reached, stop, key=most)
    longest = max(gaps, key=length)
    return longest if extent > length(longest) >= extent / 3 else None
