"""The register tiler: chooses each stage's lane axis, and the axes to unroll.

It knows nothing of what a stage means. It tries each lane axis with up to two unrolled axes and one
unrolled reduction, counts the distinct loads and the arithmetic of a tile, and takes the cheapest
that fits the registers. An operand that is shared between rows, and a window that overlaps its
neighbour, both show up as fewer distinct loads.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, product
from math import ceil, gcd, lcm, log2, prod

from gradloom.compiler.ir.cost import arithmetic_cost
from gradloom.compiler.ir.expr import Apply, Load, Tensor, inside
from gradloom.compiler.ir.graph import Stage
from gradloom.compiler.ir.index import Division, Index, Var
from gradloom.compiler.ir.terms import postorder
from gradloom.compiler.schedule.layout import Layouts, access_cost
from gradloom.compiler.target import Target

_LATENCY = 4  # cycles until an accumulator can be added to again
_PORTS = 2  # loads, and arithmetic instructions, that start in one cycle
_LONGEST_WINDOW = 11  # a reduction up to this long may be unrolled whole
_MOST_UNROLL = 8
_CODE_BUDGET = 1500  # a tile of this many instructions has to be twice as fast to be chosen


@dataclass(frozen=True)
class Loop:
    """One loop of a stage. It may stand for several variables that are contiguous together."""

    members: tuple[Var, ...]  # outermost first
    is_reduction: bool
    lanes: int = 1
    unroll: int = 1

    @property
    def extent(self) -> int:
        return prod(var.extent for var in self.members)

    @property
    def step(self) -> int:
        return self.lanes * self.unroll

    def granule(self, var: Var) -> int:
        """A tile of a member must be a multiple of this."""
        if var is not self.members[0]:
            return var.extent
        return self.step // gcd(self.step, self.extent // var.extent)

    def narrowed(self, tiles: Mapping[Var, int]) -> Loop:
        """With no more members and lanes than the tiles allow."""
        cut = max((k for k, var in enumerate(self.members) if var in tiles), default=None)
        if cut is None:
            return self
        first, *inner = members = self.members[cut:]
        lanes = gcd(self.lanes, tiles[first] * prod(var.extent for var in inner))
        return Loop(members, self.is_reduction, lanes)


@dataclass(frozen=True)
class Nest:
    loops: tuple[Loop, ...]  # outermost first
    cycles: float

    def granule(self, var: Var) -> int:
        return next((loop.granule(var) for loop in self.loops if var in loop.members), 1)


Unrolls = Mapping[Var, int]


class RegisterTiler:
    def __init__(
        self,
        stage: Stage,
        target: Target,
        layouts: Layouts,
        flexible: Collection[Tensor] = (),
        clocks: Collection[Var] = (),
    ) -> None:
        """`flexible` tensors will be laid out to suit the lanes. A scan steps the `clocks`."""
        self.stage, self.target, self.flexible, self.in_scan = stage, target, flexible, bool(clocks)
        self.axes = [var for var in stage.axes if var.extent > 1 and var not in clocks]
        self.offsets = {read: layouts.offset(read.tensor, read.subscripts) for read in stage.loads}
        self.store = layouts.offset(stage.tensor, stage.subscripts)
        self.over = sorted(stage.over, key=self._reach, reverse=True)
        self.accumulates = bool(stage.over) and not stage.is_scatter
        self.repeats = prod(var.extent for var in clocks)

        value = stage.filtered_body[1]
        is_fused = stage.reducer == "add" and isinstance(value, Apply) and value.op == "mul"
        self.arithmetic = max(1, arithmetic_cost(value) + bool(stage.over) - is_fused)
        widths = [stage.tensor.dtype.bytes, *(read.dtype.bytes for read in stage.loads), 4]
        self.most_lanes = target.vector_bytes // max(widths)
        self._rankings: dict[Loop | None, tuple[_Lane, list[tuple[float, Unrolls]]]] = {}
        self._fitted: dict[tuple[tuple[Var, int], ...], Nest] = {}

        rough = [(self._cycles(lane, {}, latency=0), lane.loop) for lane in self._lane_choices()]
        rough.sort(key=lambda choice: choice[0])
        contenders = [loop for cycles, loop in rough[:3] if cycles <= 1.5 * rough[0][0]]
        self.lane_loop = min(contenders, key=lambda loop: self._ranking(loop)[1][0][0])

    def nest(self, tiles: tuple[tuple[Var, int], ...] = ()) -> Nest:
        """The best loops whose steps divide the tiles that some variables are cut into."""
        if tiles not in self._fitted:
            sizes = dict(tiles)
            lane, ranking = self._ranking(self.lane_loop and self.lane_loop.narrowed(sizes))
            nests = (
                Nest(self._loops(lane, unrolls), cycles * self.repeats)
                for cycles, unrolls in ranking
            )
            self._fitted[tiles] = next(
                n for n in nests if all(k % n.granule(v) == 0 for v, k in tiles)
            )
        return self._fitted[tiles]

    def _ranking(self, loop: Loop | None) -> tuple[_Lane, list[tuple[float, Unrolls]]]:
        if loop not in self._rankings:
            lane = self._lane(loop)
            choices = [
                (self._cycles(lane, unrolls), unrolls) for unrolls in self._unroll_choices(lane)
            ]
            self._rankings[loop] = lane, sorted(choices, key=lambda choice: choice[0])
        return self._rankings[loop]

    def _reach(self, var: Var) -> int:
        """How far a step of the variable moves in the largest operand that it moves in."""
        moved = [read for read in self.offsets if var in read.variables]
        largest = max(moved, key=lambda read: read.tensor.size, default=None)
        return abs(self.offsets[largest].slope(var) or 1 << 40) if largest else 0

    def _lane_choices(self) -> Iterator[_Lane]:
        for variables in (self.axes, self.over if self.accumulates else []):
            for position in reversed(range(len(variables))):
                members = [variables[position]]
                for outer in reversed(variables[:position]):
                    is_short = prod(var.extent for var in members) < 4 * self.most_lanes
                    if not is_short or not self._are_contiguous(outer, members[0]):
                        break
                    members.insert(0, outer)
                extent = prod(var.extent for var in members)
                lanes = min(self.most_lanes, 1 << (extent - 1).bit_length())
                yield self._lane(Loop(tuple(members), variables is not self.axes, lanes))
        yield self._lane(None)

    def _are_contiguous(self, outer: Var, inner: Var) -> bool:
        """Whether two loops can be one: every access runs on from the end of `inner`."""
        stage = self.stage
        tests = [inside(read.subscripts, read.tensor.shape) for read in stage.loads]
        other_uses = postorder([stage.body, *tests], lambda term: not isinstance(term, Load))
        if self.in_scan or stage.is_scatter or not {outer, inner}.isdisjoint(other_uses):
            return False
        for offset in (self.store, *self.offsets.values()):
            slope = offset.slope(inner)
            if slope is None or offset.slope(outer) != slope * inner.extent:
                return False
        return True

    def _lane(self, loop: Loop | None) -> _Lane:
        var, lanes = (loop.members[-1], loop.lanes) if loop and loop.lanes > 1 else (None, 1)

        def cost(tensor: Tensor, subscripts: Sequence[Index], offset: Index) -> float:
            as_it_lies = access_cost(offset, var, lanes)
            return (
                min(as_it_lies, 2) if tensor in self.flexible and var in subscripts else as_it_lies
            )

        loads = {read: cost(read.tensor, read.subscripts, at) for read, at in self.offsets.items()}
        store = cost(self.stage.tensor, self.stage.subscripts, self.store)
        if loop and loop.is_reduction:
            store += 1.5 * log2(lanes)
        return _Lane(
            loop if lanes > 1 else None, loads, store * (2 if self.stage.is_scatter else 1)
        )

    def _unroll_choices(self, lane: _Lane) -> Iterator[Unrolls]:
        axes = [
            var
            for var in self.axes
            if var not in lane.merged and self._is_worth_unrolling(var, lane)
        ]
        tiles: list[Unrolls] = [{}]
        for count in (1, 2) if self.accumulates else (1,):
            for chosen in combinations(axes[-4:], count):
                factors = [self._factors(var, lane) for var in chosen]
                tiles += [dict(zip(chosen, sizes)) for sizes in product(*factors)]
        for tile in tiles:
            for window in self._window_choices(tile, lane):
                if self._registers({**tile, **window}, lane) <= self.target.registers:
                    yield {**tile, **window}

    def _is_worth_unrolling(self, var: Var, lane: _Lane) -> bool:
        if self.stage.is_scatter:
            return False
        if var is lane.var or self._period(var) > 1:
            return True
        shares_loads = any(
            var not in read.variables
            or any(var in s.variables and s is not var for s in read.subscripts)
            for read in self.offsets
        )
        return self.accumulates and (shares_loads or var is self.axes[-1])

    def _period(self, var: Var) -> int:
        """Unrolled by a multiple of this, the loop's `//` and `%` fold away."""
        divisions = (t for t in postorder([self.stage.body]) if isinstance(t, Division))
        return lcm(*(d.divisor // gcd(d.dividend.factor(var), d.divisor) for d in divisions))

    def _factors(self, var: Var, lane: _Lane) -> list[int]:
        if var is lane.var:
            return [factor for factor in (2, 3, 4, 8) if factor <= lane.vectors]
        period = self._period(var)
        sizes = range(2, min(var.extent, _MOST_UNROLL) + 1)
        return [size for size in sizes if size % period == 0 or size == var.extent]

    def _window_choices(self, tile: Unrolls, lane: _Lane) -> Iterator[Unrolls]:
        yield {}
        if not self.accumulates:
            return
        if lane.var in self.over:
            yield from ({lane.var: factor} for factor in self._factors(lane.var, lane))
            return
        subscripts = [s for read in self.offsets for s in read.subscripts]
        for var in self.over:
            overlaps = any(
                var in s.variables and not s.variables.isdisjoint(tile) for s in subscripts
            )
            if var.extent <= _LONGEST_WINDOW and (overlaps or var is self.over[-1]):
                yield {var: var.extent}
            elif overlaps:
                yield from ({var: factor} for factor in (2, 4))

    def _accumulators(self, unrolls: Unrolls, lane: _Lane) -> int:
        return prod(n for var, n in unrolls.items() if var not in self.over or var is lane.var)

    def _registers(self, unrolls: Unrolls, lane: _Lane) -> int:
        """The accumulators, the operands that stay while one streams past, and some to work in."""
        if not self.accumulates or not unrolls:
            return 0
        counts = sorted(_distinct(read, unrolls, lane) for read in self.offsets)
        shared = [count for count in counts[:-1] if count < prod(unrolls.values())]
        return self._accumulators(unrolls, lane) + sum(shared) + min(self.arithmetic + 1, 8)

    def _cycles(self, lane: _Lane, unrolls: Unrolls, latency: int = _LATENCY) -> float:
        copies, accumulators = prod(unrolls.values()), self._accumulators(unrolls, lane)
        loads = sum(cost * _distinct(read, unrolls, lane) for read, cost in lane.loads.items())
        work = self.arithmetic * copies
        chain = latency * copies / accumulators if self.accumulates else 0
        # Loads are never quite free, and a loop has a counter to step.
        tile = max(loads / _PORTS, work / _PORTS, chain) + 0.15 * loads + 0.5

        def trips(variables: Sequence[Var]) -> float:
            count = 1.0
            for var in (var for var in variables if var not in lane.merged):
                steps, unroll = lane.vectors if var is lane.var else var.extent, unrolls.get(var, 1)
                count *= (steps / unroll + ceil(steps / unroll)) / 2  # a partial tile costs less
            return count

        if self.stage.is_scatter:
            return trips(self.axes) * trips(self.over) * (tile + lane.store)
        finish = accumulators * lane.store + (3 if self.accumulates else 0)
        code = 1 + (work + loads + 4 * copies) / _CODE_BUDGET
        # Inner axes keep a tile's rows close together in memory.
        spread = 1 + 0.01 * sum(
            len(self.axes) - self.axes.index(v) for v in unrolls if v in self.axes
        )
        return trips(self.axes) * (trips(self.over) * tile + finish) * code * spread

    def _loops(self, lane: _Lane, unrolls: Unrolls) -> tuple[Loop, ...]:
        def loop(var: Var) -> Loop:
            base = lane.loop if lane.loop and var is lane.var else Loop((var,), var in self.over)
            return Loop(base.members, base.is_reduction, base.lanes, unrolls.get(var, 1))

        axes, over = (
            [loop(v) for v in vs if v not in lane.merged] for vs in (self.axes, self.over)
        )
        over.sort(key=lambda loop: loop.step > 1)
        if self.stage.tensor in self.flexible or self.stage.is_scatter:
            axes.sort(key=lambda loop: loop.lanes > 1)
        if self.stage.is_scatter:  # positions are computed outside the loops that they ignore
            steering = frozenset[Var]().union(
                *(s.variables for s in self.stage.subscripts if s not in self.stage.axes)
            )
            axes.sort(key=lambda loop: loop.members[0] not in steering)
            outer = [loop for loop in axes if loop.members[0] in steering and loop.lanes == 1]
            return (*outer, *over, *(loop for loop in axes if loop not in outer))
        return (*axes, *over)


class _Lane:
    """A choice of lane loop, with what each access then costs."""

    def __init__(self, loop: Loop | None, loads: Mapping[Load, float], store: float) -> None:
        self.loop, self.loads, self.store = loop, loads, store
        self.var = loop.members[-1] if loop else None
        self.merged = loop.members[:-1] if loop else ()
        self.vectors = ceil(loop.extent / loop.lanes) if loop else 1


def _distinct(read: Load, unrolls: Unrolls, lane: _Lane) -> int:
    """How many different loads the copies of one load in a tile come to."""
    count = 1
    for subscript in read.subscripts:
        moving = tuple(
            (v, n) for v, n in unrolls.items() if v in subscript.variables and v is not lane.var
        )
        if moving:
            count *= _distinct_values(subscript, moving)
    count = min(count, prod(n for var, n in unrolls.items() if var in read.variables))
    return count * unrolls.get(lane.var, 1) if lane.var and lane.var in read.variables else count


@lru_cache(maxsize=4096)
def _distinct_values(index: Index, unrolls: tuple[tuple[Var, int], ...]) -> int:
    slopes = [index.slope(var) for var, _ in unrolls]
    if None not in slopes:
        steps = ([(slope or 0) * k for k in range(n)] for slope, (_, n) in zip(slopes, unrolls))
        return len(set(map(sum, product(*steps))))
    match index.terms:
        case [(Division(dividend, divisor), _)]:
            return ceil(_distinct_values(dividend, unrolls) / divisor)
    return prod(count for _, count in unrolls)
