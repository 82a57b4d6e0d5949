"""Cuts a group's shared axes into tiles that fit the caches.

Starting from one tile, it keeps halving the axis that costs least, and returns the best tiling on
that path. Nothing here depends on the number of threads, so neither does any result.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from math import ceil, lcm

from gradloom.compiler.schedule.group_cost import GroupCost
from gradloom.compiler.schedule.tasks import Dealer, Tiling, first_near_cheapest

_HOPELESS = 1.3  # times the best so far, from which smaller tiles are not tried


def best_tiling(cost: GroupCost) -> Tiling:
    summed: Counter[tuple[int, ...]] = Counter()
    for stage, _, reduced in cost.sums:
        summed[reduced] += stage.tensor.bytes
    dealer = Dealer(cost.extents, summed, max(cost.target.cores, 2))
    tiles = tuple(cost.extents)
    costliest = sorted(cost.nests(tiles).items(), key=lambda pair: -pair[1].cycles)
    granules = [[nest.granule(axis[stage]) for stage, nest in costliest] for axis in cost.axes]

    def halvings(tiles: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        for k, tile in enumerate(tiles):
            if (size := _halved(tile, cost.extents[k], granules[k])) < tile:
                yield (*tiles[:k], size, *tiles[k + 1 :])

    best = dealer.deal(tiles, cost.cycles(tiles))
    while cycles := {smaller: cost.cycles(smaller) for smaller in halvings(tiles)}:
        tiles = first_near_cheapest({t: dealer.outlook(t, n) for t, n in cycles.items()}, 1.002)
        choice = dealer.deal(tiles, cycles[tiles])
        if choice.cycles > _HOPELESS * best.cycles:
            break
        best = min(best, choice, key=lambda tiling: tiling.cycles)
    return best


def _halved(tile: int, extent: int, granules: Sequence[int]) -> int:
    """Rounded to suit the register tiles of as many stages as it can, the costliest first."""
    half, unit = ceil(extent / (2 * ceil(extent / tile))), 1
    for granule in granules:
        whole = lcm(unit, granule)
        if whole < min(tile, 1.5 * half):
            unit = whole
        elif lcm(unit, power := min(granule & -granule, 1 << half.bit_length() - 1)) <= half:
            unit = lcm(unit, power)
    size = ceil(half / unit) * unit
    return size - unit * (size >= tile > unit)
