"""Prices a group for one size of tile: its arithmetic, and its traffic through the caches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from math import ceil, log2, prod

from gradloom.compiler.ir.expr import Load, Tensor
from gradloom.compiler.ir.graph import Stage
from gradloom.compiler.ir.index import Index, Var, most, typical
from gradloom.compiler.schedule.axes import SharedAxis, extent_of
from gradloom.compiler.schedule.footprints import Footprint
from gradloom.compiler.schedule.layout import Layouts
from gradloom.compiler.schedule.nest import Nest
from gradloom.compiler.schedule.registers import RegisterTiler
from gradloom.compiler.schedule.tasks import MEMORY_BYTES_PER_CYCLE
from gradloom.compiler.target import Target

# Costs are in cycles of one core.
_L2_BYTES_PER_CYCLE = 48
_SCATTERED = 1.3  # a tile in several runs of addresses is not prefetched
_RUN_BYTES = 192  # starting on a new run of addresses costs as much as reading this much
_UNHIDDEN = 0.6  # the share of computing or of waiting for memory that the other does not hide
_STAGE_ENTRY = 25

# The bytes of each footprint for one size of tile, and those of one contiguous run.
_Sizes = Mapping[Footprint, tuple[float, float]]


class GroupCost:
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
        self.stages, self.axes, self.tilers, self.target = stages, axes, tilers, target
        self.extents = [typical(extent_of(axis)) for axis in axes]
        self.bounds = [max(most(extent_of(axis)), 2) for axis in axes]
        self._capacity = 0.6 * target.l2_bytes

        def footprint(stage: Stage, tensor: Tensor, subscripts: Sequence[Index]) -> Footprint:
            shared = {axis[stage]: k for k, axis in enumerate(axes)}
            order, in_panels = layouts.order(tensor), tensor in layouts.panels
            if in_panels:  # they follow one another along the lanes
                order = (order[-1], *order[:-1])
            return Footprint.of(
                tensor, tensor in private, subscripts, order, shared, in_panels, stage.ranges
            )

        self._uses: Counter[Footprint] = Counter()
        self._operands: dict[Stage, list[tuple[set[Var], Footprint]]] = {}
        # The results that sum over shared axes, with those axes.
        self.sums: list[tuple[Stage, Footprint, tuple[int, ...]]] = []
        # The stages between which each tensor has to stay in the cache.
        self._spans: dict[Tensor, range] = {}
        for position, stage in enumerate(stages):
            written = footprint(stage, stage.tensor, stage.subscripts)
            operands = [footprint(stage, read.tensor, read.subscripts) for read in stage.loads]
            self._operands[stage] = list(zip(map(_walkers, stage.loads), operands))
            self._uses.update(dict.fromkeys([written, *operands], 1))
            if reduced := tuple(k for k, axis in enumerate(axes) if axis[stage] in stage.over):
                self.sums.append((stage, written, reduced))
            for tensor in (stage.tensor, *stage.reads):
                self._spans[tensor] = range(self._spans.get(tensor, [position])[0], position + 1)
        self._shared = [tensor for tensor, span in self._spans.items() if len(span) > 1]
        self._axes_of = {part: part.axes for part in self._uses}

    def nests(self, tiles: Sequence[int]) -> dict[Stage, Nest]:
        cut = [(axis, n) for axis, n, bound in zip(self.axes, tiles, self.bounds) if n < bound]
        return {
            stage: self.tilers[stage].nest(tuple([(axis[stage], n) for axis, n in cut]))
            for stage in self.stages
        }

    def cycles(self, tiles: Sequence[int]) -> float:
        """Of all the tiles, on one core."""
        sizes = {part: part.measure(tiles) for part in self._uses}
        largest: dict[Tensor, Footprint] = {}
        for part, (size, _) in sizes.items():
            if part.tensor not in largest or size > sizes[largest[part.tensor]][0]:
                largest[part.tensor] = part
        touched = sum([sizes[part][0] for part in largest.values()])

        staying = {tensor: sizes[largest[tensor]][0] for tensor in self._shared}
        computing = self._computing(tiles, sizes, staying)
        overflow = self._overflow(staying)
        fetched, reused = self._traffic(tiles, sizes, largest, touched > self._capacity)
        computing += reused / _L2_BYTES_PER_CYCLE * (touched > 0.7 * self.target.l1_bytes)
        waiting = (fetched + reused * min(overflow, 1)) / MEMORY_BYTES_PER_CYCLE
        # Smaller tiles are prefetched better, which matters as far as memory is waited for.
        waiting *= 1 + 0.03 * log2(max(touched / self.target.l1_bytes, 1))
        cycles = max(computing, waiting) + _UNHIDDEN * min(computing, waiting)
        return cycles * (1 + 0.15 * overflow)

    def _computing(
        self, tiles: Sequence[int], sizes: _Sizes, staying: dict[Tensor, float]
    ) -> float:
        """The cycles of the stages. Notes in `staying` the room of what they come back to."""
        counts = [ceil(extent / tile) for extent, tile in zip(self.extents, tiles)]
        cycles = 0.0
        for stage, nest in self.nests(tiles).items():
            slowdown = 1.0
            for part, share in self._revisited(stage, nest, tiles):
                size, run = sizes[part][0] * share, sizes[part][1]
                staying[part.tensor] = max(part.room(size, run), staying.get(part.tensor, 0))
                if size > self.target.l1_bytes / 4:
                    slowdown = max(slowdown, part.crowding(run))
            cycles += nest.cycles * slowdown + prod(counts) * _STAGE_ENTRY
        for stage, part, reduced in self.sums:
            if (visits := prod([counts[k] for k in reduced])) > 1:  # each adds into the result
                moved = prod(self.extents) / prod(tiles) * sizes[part][0] * 4
                cycles += max(moved / _L2_BYTES_PER_CYCLE, 2 * visits * self.tilers[stage].storing)
                staying[part.tensor] = part.room(*sizes[part])
        return cycles

    def _revisited(
        self, stage: Stage, nest: Nest, tiles: Sequence[int]
    ) -> Iterator[tuple[Footprint, float]]:
        """The operands that some loop reads again in each pass, and what share of their tile."""
        sizes = {axis[stage]: tile for axis, tile in zip(self.axes, tiles)}
        pending, share = self._operands[stage], 1.0
        for loop in nest.loops:
            if loop.is_reduction or not pending:
                return
            var = loop.members[0]
            passes = sizes.get(var, var.typical) * loop.row / loop.step
            if passes > 1:
                yield from [(part, share) for walkers, part in pending if var not in walkers]
                pending, share = [pair for pair in pending if var in pair[0]], share / passes

    def _overflow(self, staying: Mapping[Tensor, float]) -> float:
        """How many times the cache would have to double, at the stage that needs most of it."""
        resident = [1.0] * len(self.stages)
        for tensor, room in staying.items():
            for position in self._spans[tensor]:
                resident[position] += room
        return max(0.0, log2(max(resident) / self._capacity))

    def _traffic(
        self,
        tiles: Sequence[int],
        sizes: _Sizes,
        largest: Mapping[Tensor, Footprint],
        is_evicted: bool,
    ) -> tuple[float, float]:
        """The bytes that come from memory, and those that later stages use again."""
        shares = [extent / tile for extent, tile in zip(self.extents, tiles)]
        fetched = reused = 0.0
        for part, (size, run) in sizes.items():
            is_first = largest[part.tensor] is part and not part.is_private
            reused += prod(shares) * size * (self._uses[part] - is_first)
            if is_first and size:
                # Tiles that differ only along later axes find it still in the cache, as
                # neighbours do with their overlap.
                own = self._axes_of[part]
                last = len(tiles) if is_evicted else max(own, default=-1) + 1
                passes = prod([shares[k] for k in range(last) if k not in own])
                amount = min(prod(shares[:last]) * size, passes * part.tensor.bytes)
                fetched += amount * ((1 if run == size else _SCATTERED) + _RUN_BYTES / run)
        return fetched, reused


def _walkers(read: Load) -> set[Var]:
    """The variables that lead on to other elements. Each tap of a window meets much the same."""
    return {
        var
        for subscript, extent in zip(read.subscripts, map(typical, read.tensor.shape))
        for var in subscript.variables
        if var is subscript or 2 * abs(subscript.slope(var) or extent) * var.typical >= extent
    }
