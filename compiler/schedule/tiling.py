"""Cuts a group's shared axes into tiles that fit the caches, and the tiles into tasks.

Starting from one tile, it keeps halving the axis that costs least, and returns the best tiling on
that path. Nothing here depends on the number of threads, so neither does any result.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from math import ceil, lcm, log2, prod
from typing import NamedTuple

from gradloom.compiler.ir.expr import Load, Tensor
from gradloom.compiler.ir.graph import Stage
from gradloom.compiler.ir.index import Index, Quotient, Var
from gradloom.compiler.schedule.axes import SharedAxis, extent_of
from gradloom.compiler.schedule.layout import Layouts
from gradloom.compiler.schedule.nest import Nest
from gradloom.compiler.schedule.registers import RegisterTiler
from gradloom.compiler.schedule.tasks import (
    MEMORY_BYTES_PER_CYCLE,
    Dealer,
    Tiling,
    first_near_cheapest,
)
from gradloom.compiler.target import Target

# Costs are in cycles of one core.
_L2_BYTES_PER_CYCLE = 48
_SCATTERED = 1.3  # a tile in several runs of addresses is not prefetched
_RUN_BYTES = 192  # starting on a new run of addresses costs as much as reading this much
_UNHIDDEN = 0.6  # the share of computing or of waiting for memory that the other does not hide
_STAGE_ENTRY = 25
_PAGE = 4096


class _Access(NamedTuple):
    """The part of a tensor that a tile touches. A side is `base + sum(slope * (tile - 1))` long."""

    tensor: Tensor
    sides: tuple[tuple[int, float, tuple[tuple[int, float], ...]], ...]  # innermost first

    def measure(self, tiles: Sequence[int]) -> tuple[float, float]:
        """Its bytes, and those of one contiguous run."""
        size, run = float(self.tensor.dtype.bytes), 0.0
        for extent, base, slopes in self.sides:
            side = base + sum([slope * (tiles[axis] - 1) for axis, slope in slopes])
            size *= min(side, extent)
            if not run and side < extent:
                run = size
        return size, run or size

    @property
    def axes(self) -> set[int]:
        return {axis for _, _, slopes in self.sides for axis, _ in slopes}


class Tiler:
    def __init__(
        self,
        stages: Sequence[Stage],
        axes: Sequence[SharedAxis],
        tilers: Mapping[Stage, RegisterTiler],
        private: Collection[Tensor],
        layouts: Layouts,
        target: Target,
    ) -> None:
        """`private` tensors are read inside the group alone, and never leave the cache."""
        self.stages, self.axes, self.layouts, self.target = stages, axes, layouts, target
        self.extents = [extent_of(axis) for axis in axes]
        self.tilers = tilers
        costliest = sorted(stages, key=lambda stage: -tilers[stage].nest().cycles)
        self.granules = [[tilers[s].nest().granule(axis[s]) for s in costliest] for axis in axes]

        self.uses: dict[_Access, int] = {}
        self.results: list[tuple[Stage, _Access, list[int]]] = []  # with the axes it sums over
        self.operands: dict[Stage, list[tuple[set[Var], _Access]]] = {}
        for stage in stages:
            written = self._access(stage, stage.tensor, stage.subscripts)
            self.operands[stage] = [
                (_walkers(r), self._access(stage, r.tensor, r.subscripts)) for r in stage.loads
            ]
            for access in dict.fromkeys([written, *(access for _, access in self.operands[stage])]):
                self.uses[access] = self.uses.get(access, 0) + 1
            if reduced := [k for k, axis in enumerate(axes) if axis[stage] in stage.over]:
                self.results.append((stage, written, reduced))
        self.private = private
        # The stages between which each tensor has to stay in the cache.
        self.spans: dict[Tensor, range] = {}
        for position, stage in enumerate(stages):
            for tensor in (stage.tensor, *stage.reads):
                self.spans[tensor] = range(self.spans.get(tensor, [position])[0], position + 1)
        self.shared = {tensor for tensor, span in self.spans.items() if len(span) > 1}
        self.axes_of = {access: access.axes for access in self.uses}
        summed: Counter[tuple[int, ...]] = Counter()
        for _, access, reduced in self.results:
            summed[tuple(reduced)] += access.tensor.bytes
        self.dealer = Dealer(self.extents, summed, max(target.cores, 2))

    def _access(self, stage: Stage, tensor: Tensor, subscripts: Sequence[Index]) -> _Access:
        shared = {axis[stage]: k for k, axis in enumerate(self.axes)}
        sides = []
        for position in reversed(self.layouts.order(tensor)):
            slopes: dict[int, float] = {}
            base = 1 + _spread(subscripts[position], 1, shared, slopes)
            sides.append((tensor.shape[position], base, tuple(slopes.items())))
        return _Access(tensor, tuple(sides))

    def best(self) -> Tiling:
        tiles = tuple(self.extents)
        best = self.dealer.deal(tiles, self._cycles(tiles))
        while halved := [smaller for k in range(len(tiles)) if (smaller := self._halve(tiles, k))]:
            cycles = {smaller: self._cycles(smaller) for smaller in halved}
            tiles = first_near_cheapest(
                {t: self.dealer.outlook(t, n) for t, n in cycles.items()}, 1.002
            )
            choice = self.dealer.deal(tiles, cycles[tiles])
            if choice.cycles > 1.3 * best.cycles:
                break
            best = min(best, choice, key=lambda tiling: tiling.cycles)
        return best

    def _halve(self, tiles: Sequence[int], axis: int) -> tuple[int, ...] | None:
        """Rounded to suit the register tiles of as many stages as it can, the costliest first."""
        half = ceil(self.extents[axis] / (2 * ceil(self.extents[axis] / tiles[axis])))
        unit = 1
        for granule in self.granules[axis]:
            whole = lcm(unit, granule)
            if whole < min(tiles[axis], 1.5 * half):
                unit = whole
            elif lcm(unit, power := min(granule & -granule, 1 << half.bit_length() - 1)) <= half:
                unit = lcm(unit, power)
        size = ceil(half / unit) * unit
        size -= unit * (size >= tiles[axis] > unit)
        return (*tiles[:axis], size, *tiles[axis + 1 :]) if size < tiles[axis] else None

    def nests(self, tiles: Sequence[int]) -> dict[Stage, Nest]:
        cut = [
            (axis, tile)
            for axis, tile, extent in zip(self.axes, tiles, self.extents)
            if tile < extent
        ]
        return {
            s: self.tilers[s].nest(tuple([(axis[s], tile) for axis, tile in cut]))
            for s in self.stages
        }

    def _cycles(self, tiles: Sequence[int]) -> float:
        """Of all the tiles, on one core."""
        counts = [ceil(extent / tile) for extent, tile in zip(self.extents, tiles)]
        shares = [extent / tile for extent, tile in zip(self.extents, tiles)]
        sizes = {access: access.measure(tiles) for access in self.uses}
        largest: dict[Tensor, _Access] = {}
        for access, (size, _) in sizes.items():
            if access.tensor not in largest or size > sizes[largest[access.tensor]][0]:
                largest[access.tensor] = access

        # The room that each tensor takes, of those that have to stay in the cache.
        staying = {tensor: sizes[largest[tensor]][0] for tensor in self.shared}
        computing = 0.0
        for stage, nest in self.nests(tiles).items():
            slowdown = 1.0
            for access, share in self._revisited(stage, nest, tiles):
                size, run = sizes[access]
                room = self._room(access, size * share, run)
                staying[access.tensor] = max(room, staying.get(access.tensor, 0))
                slowdown = max(slowdown, self._crowding(access, size * share, run))
            computing += nest.cycles * slowdown + prod(counts) * _STAGE_ENTRY
        for stage, access, reduced in self.results:
            if (visits := prod([counts[k] for k in reduced])) > 1:  # each adds into the result
                moving = prod(shares) * sizes[access][0] * 4 / _L2_BYTES_PER_CYCLE
                computing += max(moving, 2 * visits * self.tilers[stage].storing)
                staying[access.tensor] = self._room(access, *sizes[access])
        capacity = 0.6 * self.target.l2_bytes
        footprint = sum(sizes[access][0] for access in largest.values())
        resident = [1.0] * len(self.stages)
        for tensor, room in staying.items():
            for position in self.spans[tensor]:
                resident[position] += room
        overflow = max(0.0, log2(max(resident) / capacity))

        fetched = reused = 0.0
        for access, (size, run) in sizes.items():
            is_first = largest[access.tensor] is access and access.tensor not in self.private
            reused += prod(shares) * size * (self.uses[access] - is_first)
            if is_first and size:
                # Tiles that differ only along later axes find it still in the cache, as
                # neighbours do with their overlap.
                own = self.axes_of[access]
                last = len(tiles) if footprint > capacity else max(own, default=-1) + 1
                passes = prod(shares[k] for k in range(last) if k not in own)
                amount = min(prod(shares[:last]) * size, passes * access.tensor.bytes)
                fetched += amount * ((1 if run == size else _SCATTERED) + _RUN_BYTES / run)
        waiting = (fetched + reused * min(overflow, 1)) / MEMORY_BYTES_PER_CYCLE
        computing += reused / _L2_BYTES_PER_CYCLE * (footprint > 0.7 * self.target.l1_bytes)
        # Smaller tiles are prefetched better, which matters as far as memory is waited for.
        waiting *= 1 + 0.03 * log2(max(footprint / self.target.l1_bytes, 1))
        cycles = max(computing, waiting) + _UNHIDDEN * min(computing, waiting)
        return cycles * (1 + 0.15 * overflow)

    def _revisited(
        self, stage: Stage, nest: Nest, tiles: Sequence[int]
    ) -> Iterator[tuple[_Access, float]]:
        """The operands that some loop reads again in each pass, and what share of their tile."""
        sizes = {axis[stage]: tile for axis, tile in zip(self.axes, tiles)}
        pending, share = self.operands[stage], 1.0
        for loop in nest.loops:
            if loop.is_reduction or not pending:
                return
            var = loop.members[0]
            passes = sizes.get(var, var.extent) * loop.extent / (loop.step * var.extent)
            if passes > 1:
                yield from [(access, share) for walkers, access in pending if var not in walkers]
                pending, share = [pair for pair in pending if var in pair[0]], share / passes

    def _room(self, access: _Access, size: float, run: float) -> float:
        """Parts of rows that lie a power of two apart fill some cache sets, and leave the rest."""
        if access.tensor in self.private or not access.sides:
            return size
        row = access.sides[0][0] * access.tensor.dtype.bytes
        return size * max(1, min(row & -row, _PAGE) / run) if size else 0

    def _crowding(self, access: _Access, size: float, run: float) -> float:
        """Rows that lie far apart share a few cache sets, and are not prefetched."""
        if size <= self.target.l1_bytes / 4:
            return 1
        row: float = access.sides[0][0] * access.tensor.dtype.bytes
        row = min(row, run) if access.tensor in self.private else row
        return 1 + 0.08 * log2(min(max(row / 256, 1), 16))


def _walkers(read: Load) -> set[Var]:
    """The variables that lead on to other elements. Each tap of a window meets much the same."""
    return {
        var
        for subscript, extent in zip(read.subscripts, read.tensor.shape)
        for var in subscript.variables
        if var is subscript or 2 * abs(subscript.slope(var) or extent) * var.extent >= extent
    }


def _spread(
    index: Index, scale: float, shared: Mapping[Var, int], slopes: dict[int, float]
) -> float:
    """How far an index ranges in a tile of size one. Adds what larger tiles bring to `slopes`."""
    spread = 0.0
    for atom, factor in index.terms:
        weight = scale * abs(factor)
        if isinstance(atom, Var) and atom in shared:
            slopes[shared[atom]] = slopes.get(shared[atom], 0) + weight
        elif isinstance(atom, Quotient):
            spread += _spread(atom.dividend, weight / atom.divisor, shared, slopes)
        else:
            spread += weight * (atom.high - atom.low)
    return spread
