"""Prices a group for one size of tile: its arithmetic, and its traffic through the caches."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from math import ceil, log2, prod

from gradloom.compiler import prices
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.graph import Stage
from gradloom.compiler.ir.index import Index, Var, most, typical
from gradloom.compiler.schedule.axes import SharedAxis, extent_of
from gradloom.compiler.schedule.footprints import Footprint, Sides, sides_of, widened
from gradloom.compiler.schedule.halos import halos_of
from gradloom.compiler.schedule.layout import Layouts
from gradloom.compiler.schedule.nest import Nest, Placement
from gradloom.compiler.schedule.registers import RegisterTiler
from gradloom.compiler.target import Target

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
        self._capacity = prices.l2_room(target)

        halos = halos_of(stages, axes, {})
        self._has_halos = bool(halos)

        self._tiled = {stage: tuple([axis[stage] for axis in axes]) for stage in stages}
        parts: dict[tuple[Tensor, Sides], Footprint] = {}

        def footprint(stage: Stage, tensor: Tensor, subscripts: tuple[Index, ...]) -> Footprint:
            sides = sides_of(tensor, subscripts, layouts, self._tiled[stage], tuple(stage.ranges))
            if stage in halos:
                sides = widened(sides, [halo.width for halo in halos[stage]])
            if not (part := parts.get((tensor, sides))):
                part = Footprint(tensor, sides, tensor in private, tensor in layouts.panels)
            return parts.setdefault((tensor, sides), part)

        self._uses: dict[Footprint, int] = {}  # by so many stages
        self._along_rows: set[Footprint] = set()  # the operands that a reduction reads in order
        self._cached: dict[Stage, tuple[int, ...]] = {}
        self._operands: dict[Stage, list[Footprint]] = {}
        # The results that sum over shared axes, with those axes.
        self.sums: list[tuple[Stage, Footprint, tuple[int, ...]]] = []
        # The stages between which each tensor has to stay in the cache.
        self._spans: dict[Tensor, range] = {}
        for position, stage in enumerate(stages):
            written = footprint(stage, stage.tensor, stage.subscripts)
            operands = [footprint(stage, read.tensor, read.subscripts) for read in stage.loads]
            self._operands[stage] = operands
            facts = tilers[stage].facts
            self._along_rows.update([operands[k] for k in facts.along_rows])
            down = facts.down_columns
            self._cached[stage] = tuple([k for k in down if stage.loads[k].tensor in self._spans])
            for part in dict.fromkeys([written, *operands]):
                self._uses[part] = self._uses.get(part, 0) + 1
            if reduced := tuple(k for k, axis in enumerate(axes) if axis[stage] in stage.over):
                self.sums.append((stage, written, reduced))
            for tensor in (stage.tensor, *stage.reads):
                self._spans[tensor] = range(self._spans.get(tensor, [position])[0], position + 1)
        self._shared = [tensor for tensor, span in self._spans.items() if len(span) > 1]
        self._strips = [s for s in stages if s.tensor in private and s.tensor in layouts.in_strips]

    def placement(self, stage: Stage, tiles: Sequence[int]) -> Placement:
        sides = zip(self._tiled[stage], tiles, self.bounds)
        cut = tuple([(var, size) for var, size, bound in sides if size < bound])
        return Placement(cut, self._cached[stage])

    def nests(self, tiles: Sequence[int]) -> dict[Stage, Nest]:
        return {
            stage: self.tilers[stage].nest(self.placement(stage, tiles)) for stage in self.stages
        }

    def cycles(self, tiles: Sequence[int], nests: Mapping[Stage, Nest] | None = None) -> float:
        """Of all the tiles, on one core. The `nests` are the best for them, unless given."""
        sizes = {part: part.measure(tiles) for part in self._uses}
        largest: dict[Tensor, Footprint] = {}
        for part, (size, _) in sizes.items():
            if part.tensor not in largest or size > sizes[largest[part.tensor]][0]:
                largest[part.tensor] = part
        touched = sum([sizes[part][0] for part in largest.values()])

        nests, revisited = nests or self.nests(tiles), dict[Tensor, float]()
        computing = self._computing(nests, tiles, sizes, revisited)
        staying = {tensor: sizes[largest[tensor]][0] for tensor in self._shared}
        staying |= {t: max(room, staying.get(t, 0)) for t, room in revisited.items()}
        overflow, thrashing = self._overflow(staying), self._overflow(revisited)
        fetched, reused = self._traffic(tiles, sizes, largest, touched > self._capacity)
        fetched += sum([nest.missed for nest in nests.values()])
        computing += reused / prices.L2_RATE * (touched > prices.l1_room(self.target))
        waiting = (fetched + reused * min(overflow, 1)) / prices.MEMORY_RATE
        # Smaller tiles are prefetched better, which matters as far as memory is waited for.
        waiting *= 1 + prices.LARGE_TILE * log2(max(touched / self.target.l1_bytes, 1))
        cycles = max(computing, waiting) + prices.UNHIDDEN * min(computing, waiting)
        # What only passes from stage to stage slows a kernel as far as it waits for memory.
        exposed = min(cycles, (1 + prices.UNHIDDEN) * waiting)
        cycles += prices.OVERFLOW * (thrashing * cycles + (overflow - thrashing) * exposed)
        strips = {
            s.tensor: sizes[largest[s.tensor]][0] * self._growth(s, tiles) for s in self._strips
        }
        return cycles * max(self._resident(strips) / prices.STRIP_ROOM, 1) if strips else cycles

    def _growth(self, stage: Stage, tiles: Sequence[int]) -> float:
        """How many times larger a tile of its result is at the bounds than at typical sizes."""
        sizes = dict(zip(self._tiled[stage], tiles))
        varying = (var for var in stage.axes if var.varies)
        return prod(max(sizes.get(v, most(v.extent)) / max(v.typical, 1), 1) for v in varying)

    def _computing(
        self,
        nests: Mapping[Stage, Nest],
        tiles: Sequence[int],
        sizes: _Sizes,
        staying: dict[Tensor, float],
    ) -> float:
        """The cycles of the stages. Notes in `staying` the room of what they come back to."""
        counts = [ceil(extent / tile) for extent, tile in zip(self.extents, tiles)]
        cycles, halos = 0.0, halos_of(self.stages, self.axes, nests) if self._has_halos else {}
        entering = prod(counts) * prices.STAGE_ENTRY
        for stage, nest in nests.items():
            slowdown, moving = 1.0, self.tilers[stage].facts.moving
            for place, share in _revisited(nest, moving, self._tiled[stage], tuple(tiles)):
                part = self._operands[stage][place]
                size, run = sizes[part][0] * share, sizes[part][1]
                staying[part.tensor] = max(part.room(size, run), staying.get(part.tensor, 0))
                if (
                    size > self.target.l1_bytes / 4
                    and part not in self._along_rows
                    and not nest.blocks
                ):
                    slowdown = max(slowdown, part.stride_penalty(run))
            for halo, tile, count in zip(halos.get(stage, ()), tiles, counts):
                slowdown *= 1 + halo.width / tile * (count > 1)
            cycles += nest.cycles * slowdown + entering
        for stage, part, reduced in self.sums:
            if (visits := prod([counts[k] for k in reduced])) > 1:  # each adds into the result
                moved = prod(self.extents) / prod(tiles) * sizes[part][0] * 4
                cycles += max(moved / prices.L2_RATE, 2 * visits * self.tilers[stage].storing)
                staying[part.tensor] = part.room(*sizes[part])
        return cycles

    def _overflow(self, staying: Mapping[Tensor, float]) -> float:
        """How many times the cache would have to double."""
        if sum(staying.values()) < self._capacity:
            return 0
        return max(0.0, log2(self._resident(staying) / self._capacity))

    def _resident(self, staying: Mapping[Tensor, float]) -> float:
        """The bytes at the stage that needs most."""
        resident = [1.0] * len(self.stages)
        for tensor, room in staying.items():
            for position in self._spans[tensor]:
                resident[position] += room
        return max(resident)

    def _traffic(
        self,
        tiles: Sequence[int],
        sizes: _Sizes,
        largest: Mapping[Tensor, Footprint],
        is_evicted: bool,
    ) -> tuple[float, float]:
        """The bytes that come from memory, and those that later stages use again."""
        shares = [extent / tile for extent, tile in zip(self.extents, tiles)]
        count, fetched, reused = prod(shares), 0.0, 0.0
        for part, (size, run) in sizes.items():
            is_first = largest[part.tensor] is part and not part.is_private
            reused += count * size * (self._uses[part] - is_first)
            if is_first and size:
                # Tiles that differ only along later axes find it still in the cache, as
                # neighbours do with their overlap.
                visits = passes = 1.0
                last = len(tiles) if is_evicted else max(part.axes, default=-1) + 1
                for axis in range(last):
                    visits *= shares[axis]
                    passes *= 1 if axis in part.axes else shares[axis]
                amount = min(visits * size, passes * part.tensor.bytes)
                if part.tensor.bytes > prices.LAST_LEVEL:
                    amount *= (1 + prices.REFETCH * (passes - 1)) / passes
                fetched += amount * (
                    (1 if run == size else prices.SCATTERED) + prices.RUN_START / run
                )
        return fetched, reused


@lru_cache(maxsize=2048)
def _revisited(
    nest: Nest, moving: tuple[frozenset[Var], ...], tiled: tuple[Var, ...], tiles: tuple[int, ...]
) -> list[tuple[int, float]]:
    """The places of the loads that some loop repeats in each pass, and what share of their tile."""
    sizes, found = dict(zip(tiled, tiles)), list[tuple[int, float]]()
    pending = [(own, place, 1.0) for place, own in enumerate(moving)]
    for var, size in nest.blocks:
        kept, sizes[var] = size / min(sizes.get(var, var.typical), var.typical), size
        pending = [(w, place, share * kept if var in w else share) for w, place, share in pending]
    for loop in nest.loops:
        if loop.is_reduction or not pending:
            break
        var = loop.members[0]
        passes = sizes.get(var, var.typical) * loop.row / loop.step
        if passes > 1:
            found += [(place, share) for w, place, share in pending if var not in w]
            pending = [(w, place, share / passes) for w, place, share in pending if var in w]
    return found
