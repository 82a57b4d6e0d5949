"""Prices a register tile: the distinct loads and the arithmetic of its unrolled copies.

An operand that is shared between rows, and a window that overlaps its neighbour, both show up as
fewer distinct loads.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from math import ceil, inf, log2, prod

from gradloom.compiler.ir.bounds import Range
from gradloom.compiler.ir.expr import Load, Tensor, inside
from gradloom.compiler.ir.index import Division, Index, Remainder, Var
from gradloom.compiler.ir.terms import substitute
from gradloom.compiler.schedule.layout import BLOCK_WIDTHS, access_cost, is_far_strided
from gradloom.compiler.schedule.nest import LoopLevel
from gradloom.compiler.schedule.panels import panel_axis
from gradloom.compiler.schedule.stage_facts import StageFacts

_PORTS = 2  # loads, and arithmetic instructions, that start in one cycle
_REORDERED_ACCESS = 4  # contiguous once the layout follows the lanes, but its readers may then pay
_COPIED_BYTES_PER_CYCLE = 3
_SHUFFLING = 0.15  # the shuffles that transpose a block compete with the arithmetic
_SHARING = 4  # copies in a register tile that use one load of a heavily reused operand
_FROM_L2 = 0.4  # cycles that the first-level cache cannot hide, for each vector
_MOST_LOOKUPS = 8  # each address takes several of the few scalar registers
_WINDOW_LOAD = 2  # extra for a vector of a window, which is guarded and seldom aligned
_LONE_VECTOR = 0.7  # of a whole tile, since it has too few accumulators to hide their latency
_MASKED = 2  # a step under a mask, in steps without one

Unrolls = tuple[tuple[Var, int], ...]


class TileCost:
    """The prices of a stage's tiles, for one choice of lane loop."""

    def __init__(self, facts: StageFacts, loop: LoopLevel | None) -> None:
        self.facts, self.loop = facts, loop
        self.lane = loop.members[-1] if loop else None
        self.merged = loop.members[:-1] if loop else ()
        self.lanes = loop.lanes if loop else 1
        self.phases = loop.phases if loop else 1
        length = loop.members[0].typical * loop.row if loop else 1
        self.vectors = self.phases * ceil(length / (self.lanes * self.phases))
        self._prices: dict[Unrolls, float] = {}

        stage = facts.stage
        self.loads = {
            r: self._access(r.tensor, r.subscripts, at) for r, at in facts.offsets.items()
        }
        self.loads |= {read: 1 for read in facts.packable if self.lane in read.subscripts}
        self.panel_axes = {
            read: axis
            for read in facts.constant
            if self.lane in facts.axes
            and (axis := panel_axis(read, self.lane, self.lanes)) is not None
        }
        self.loads |= dict.fromkeys(self.panel_axes, 1)
        for read in facts.with_edges:
            if self.lane in read.variables and read not in facts.packable:
                self.loads[read] += _WINDOW_LOAD
        for read, offset in facts.offsets.items():
            is_gathered = offset.is_opaque and self.lane and offset.slope(self.lane) is None
            if is_gathered and self.lane in facts.in_bounds and not facts.target.has_cheap_masks:
                self.loads[read] *= _MASKED  # each lane takes a branch, and rows are seldom long
        self.store = self._access(stage.tensor, stage.subscripts, facts.store)
        # For a strided load, the variable whose unrolling would have it read in blocks.
        self.blocks = {
            read: var
            for read, offset in facts.offsets.items()
            if is_far_strided(offset, self.lane)
            and read not in self.panel_axes
            and self.lane not in inside(read.subscripts, read.tensor.shape).variables
            for var in (*facts.axes, *facts.over)
            if offset.slope(var) in (1, -1)
        }
        # The vectors of a long reduction do not stay in the first-level cache between its runs.
        self.streamed = [r for r in self.loads if facts.is_long and self.lane in r.variables]
        self.looked_up = [
            k
            for k, offset in enumerate(facts.offsets.values())
            if offset.is_opaque and (self.lane is None or offset.slope(self.lane) is not None)
        ]
        if loop and loop.is_reduction:
            self.store += 1.5 * log2(loop.lanes)

    def _access(self, tensor: Tensor, subscripts: Sequence[Index], offset: Index) -> float:
        if self.lane and self.phases > 1:
            lane = Var("lane", ceil(self.lane.typical / self.phases))
            return access_cost(
                substitute(offset, {self.lane: lane * self.phases}), lane, self.lanes
            )
        cost = access_cost(offset, self.lane, self.lanes)
        if tensor in self.facts.flexible and self.lane in subscripts:
            return min(cost, _REORDERED_ACCESS)
        return cost

    def price(self, unrolls: Unrolls) -> float:
        """Cycles for the whole stage, or infinity if the tile does not fit the registers."""
        if unrolls not in self._prices:
            self._prices[unrolls] = self._cycles(dict(unrolls))
        return self._prices[unrolls]

    def rough_price(self) -> float:
        """With no unrolling, but as if it hid all latency and had strided loads read in blocks."""
        widths = {
            var: w for var in self.blocks.values() for w in BLOCK_WIDTHS[::-1] if w <= var.typical
        }
        sharing = dict.fromkeys(self.facts.packable, _SHARING)
        loads = sum(self._load(read, widths) / sharing.get(read, 1) for read in self.loads)
        loads += self.store if self.facts.carried else 0
        step = max(loads, self.facts.arithmetic) / _PORTS + 0.15 * loads
        step /= prod(t.divisor for t in self.facts.strides if self._is_uniform(t))
        copies = [read for read in self.facts.packable if read not in self.panel_axes]
        copied = sum(read.tensor.bytes for read in copies if self.lane in read.subscripts)
        each = self._trips(self.facts.over, {}) * step + self.store
        return self._trips(self.facts.axes, {}) * each + copied / _COPIED_BYTES_PER_CYCLE

    def _cycles(self, unrolls: dict[Var, int]) -> float:
        facts, copies = self.facts, prod(unrolls.values())
        accumulators = prod(n for v, n in unrolls.items() if v not in facts.over or v is self.lane)
        counts = [self._distinct(read, unrolls) for read in self.loads]
        if self.lane and unrolls.get(self.lane, 1) % self.phases:
            return inf
        if copies > self.phases and self._spills(copies, accumulators, counts):
            return inf

        loads = sum(self._load(read, unrolls) * count for read, count in zip(self.loads, counts))
        loads += self.store * copies if facts.carried else 0
        folded, skipped = self._savings(unrolls)
        work = facts.arithmetic * copies / folded
        # A long formula overlaps its neighbours only if they are close by.
        chain = (
            facts.latency * copies / accumulators if facts.accumulates else 0.8 * facts.arithmetic
        )
        if copies == self.lanes == len(facts.over) == 1 and facts.in_bounds & {*facts.over}:
            chain /= 2  # two accumulators take turns
        # Loads are never quite free, and a loop has a counter to step.
        tile = max(loads / _PORTS, work / _PORTS, chain) + 0.15 * loads + 0.5
        for read, count in zip(self.loads, counts) if self.blocks else ():
            tile += _SHUFFLING * (self._load(read, unrolls) - 1) * count * (read in self.blocks)
        tile += _FROM_L2 * sum([self._fetched(read, unrolls) for read in self.streamed])
        tile = tile / skipped + (skipped > 1)

        tiles = self._trips(facts.axes, unrolls) * prod(var.typical for var in facts.clocks)
        steps = self._trips(facts.over, unrolls)
        if facts.stage.is_scatter:
            return tiles * steps * (tile + 2 * self.store)
        finish = accumulators * self.store + (3 if facts.accumulates else 0)
        code = 1 + (work + loads + 4 * copies) * facts.code_weight
        # Inner axes keep a tile's rows close together in memory.
        depths = (len(facts.axes) - facts.axes.index(v) for v in unrolls if v in facts.axes)
        return tiles * (steps * tile + finish) * code * (1 + 0.01 * sum(depths))

    def _spills(self, copies: int, accumulators: int, counts: Sequence[int]) -> bool:
        """Whether a tile with so many distinct values of each load outgrows the registers."""
        facts = self.facts
        if sum([counts[k] for k in self.looked_up]) > _MOST_LOOKUPS:
            return True
        # One operand streams past; the others that several copies share stay in registers.
        held = sum([count for count in sorted(counts)[:-1] if count < copies])
        is_outer_product = facts.arithmetic == 1 and facts.target.has_fma and copies == accumulators
        needed = accumulators + held + (1 if is_outer_product else min(facts.arithmetic + 1, 8))
        return facts.accumulates and needed > facts.target.registers

    def _fetched(self, read: Load, unrolls: dict[Var, int]) -> int:
        """The vectors that a step meets for the first time. A sliding window has seen the rest."""
        return prod([n for var, n in unrolls.items() if var in read.subscripts])

    def _load(self, read: Load, unrolls: dict[Var, int]) -> float:
        width = min(unrolls.get(self.blocks[read], 1), self.lanes) if read in self.blocks else 1
        if width not in BLOCK_WIDTHS:
            return self.loads[read]
        return min(self.loads[read], 2 * self.lanes / width + log2(width))

    def _trips(self, variables: Sequence[Var], unrolls: dict[Var, int]) -> float:
        count = prod(
            [self._live(r, unrolls) for r in self.facts.stage.ranges if r.var in variables]
        )
        for var in variables:
            if var not in self.merged:
                unroll = unrolls.get(var, 1)
                steps = (self.vectors if var is self.lane else var.typical) / unroll
                if not var.varies:
                    count *= (steps + ceil(steps)) / 2  # a partial tile costs less
                elif var is self.lane:  # half a step is left over, to be done a vector at a time
                    count *= steps + (unroll - 1) / 2 * max(_LONE_VECTOR - 1 / unroll, 0)
                else:
                    count *= steps + (unroll - 1) / 2 / unroll
        return count

    def _live(self, bounded: Range, unrolls: dict[Var, int]) -> float:
        """The share of a loop that a tile runs. The steps at its edges are under masks."""
        if self.lane in bounded.looked_up_by:
            return _MASKED
        tile = unrolls | ({self.lane: self.lanes * unrolls.get(self.lane, 1)} if self.lane else {})
        share = bounded.share(tile)
        return share + (_MASKED - 1) * min(2 * (share - bounded.share({})), share)

    def _savings(self, unrolls: dict[Var, int]) -> tuple[int, int]:
        """By how much filters like `i % 2 == 0` thin out a tile's copies, and the tiles."""
        folded = skipped = 1
        for test in self.facts.strides:
            if not self._is_uniform(test):
                continue
            periods = {
                v: v.typical if v in self.facts.over else test.divisor for v in test.variables
            }
            if all(unrolls.get(var, 1) % period == 0 for var, period in periods.items()):
                folded *= test.divisor
            elif self.lane not in periods and periods.keys().isdisjoint(unrolls):
                skipped *= test.divisor
        return folded, skipped

    def _is_uniform(self, test: Remainder) -> bool:
        """Whether it is the same in all lanes."""
        return self.lane not in test.variables or self.phases % test.divisor == 0

    def _distinct(self, read: Load, unrolls: dict[Var, int]) -> int:
        """How many different loads the copies of one load come to."""
        moving = [(v, n) for v, n in unrolls.items() if v in read.variables and v is not self.lane]
        vectors = unrolls.get(self.lane, 1) if self.lane and self.lane in read.variables else 1
        return ceil(vectors / self.phases) * _distinct_elements(read.subscripts, tuple(moving))


@lru_cache(maxsize=4096)
def _distinct_elements(subscripts: tuple[Index, ...], unrolls: Unrolls) -> int:
    return min(prod(_distinct_values(s, unrolls) for s in subscripts), prod(n for _, n in unrolls))


def _distinct_values(index: Index, unrolls: Unrolls) -> int:
    moving = [(index.slope(var), count) for var, count in unrolls if var in index.variables]
    if len(moving) > 1 and all(slope for slope, _ in moving):
        steps = (range(0, (slope or 1) * count, slope or 1) for slope, count in moving)
        return len(set(map(sum, product(*steps))))
    match index.terms:
        case [(Division(dividend, divisor), _)]:
            return ceil(_distinct_values(dividend, unrolls) / divisor)
    return prod(count for _, count in moving)
