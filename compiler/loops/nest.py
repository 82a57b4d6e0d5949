"""Opens the loops of one stage: each in segments, each step a tile of unrolled copies.

y[i, j] = a[i, j] * b[j]

for i in 0..M, j in 0..N/32:
    y[i, 32 * j + lane] = a[i, 32 * j + lane] * b[32 * j + lane]
    y[i, 32 * j + 16 + lane] = a[i, 32 * j + 16 + lane] * b[32 * j + 16 + lane]
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import cast

from gradloom.compiler.ir.bounds import bounds_in, limits
from gradloom.compiler.ir.expr import TRUE, NonNegative, Tensor, all_of, apply, in_range, inside
from gradloom.compiler.ir.graph import Stage
from gradloom.compiler.ir.index import Index, Size, Var, index_of, literal, most, typical
from gradloom.compiler.ir.shapes import volume
from gradloom.compiler.ir.sizes import ceil_div, minimum
from gradloom.compiler.ir.terms import Term, postorder, substitute
from gradloom.compiler.loops.access import View, Window, lower_loads
from gradloom.compiler.loops.bounds import Bounds
from gradloom.compiler.loops.ir import For, Lane, Statement, Store, guarded, lane_of
from gradloom.compiler.loops.peeling import Segment, Stretch, interior_of, segments
from gradloom.compiler.loops.prefetch import Stream, spread
from gradloom.compiler.loops.transposes import read_in_blocks
from gradloom.compiler.schedule.nest import LoopLevel, Nest

_MOST_VARIANTS = 12  # copies of a stage's innermost code that peeling may make
_LONGEST_UNBROKEN = 3  # steps of the inner loops between prefetches
_UNBOUNDED = Bounds()

Values = dict[Var, Index]
# For each loop that is open, the values of its variables in each unrolled copy.
Copies = Mapping[LoopLevel, Sequence[Values]]
Body = Callable[[Copies], list[Statement]]


@dataclass(frozen=True)
class Setting:
    """What the kernel around a stage has settled."""

    views: Mapping[Tensor, View]
    windows: Mapping[Var, Window]
    fixed: Values  # the variables that scans step
    accumulates: bool = False  # the result already holds a partial value
    bypasses_cache: bool = False
    changes: Term = TRUE  # elsewhere the result's buffer holds the right value already
    streams: Sequence[Stream] = ()  # to prefetch with each tile, or each step of a long one
    rows: Sequence[Stream] = ()  # to prefetch anew in each step of their loop


class NestLowering:
    """Lowers an elementwise stage or a scatter. Subclasses add inner loops, over registers."""

    def __init__(self, stage: Stage, nest: Nest, setting: Setting) -> None:
        self.stage, self.loops, self.setting = stage, nest.loops, setting
        self.fixed = {var: literal(0) for var in stage.axes if var.extent == 1} | setting.fixed
        self.inner = [loop for loop in nest.loops if loop.is_reduction and not stage.is_scatter]
        self.outer = [loop for loop in nest.loops if loop not in self.inner]
        self.lane_loop = next((loop for loop in nest.loops if loop.lanes > 1), None)
        self.lanes = self.lane_loop.lanes if self.lane_loop else 1

        subscripts: list[Index] = list(map(self.lower_loads, stage.subscripts))  # type: ignore[arg-type]
        self.offset = setting.views[stage.tensor].offset(subscripts)
        spare = [_overrun(loop) for loop in self.loops if loop.members[0].varies]
        self.fixed |= dict.fromkeys(spare, literal(0))
        is_inside = inside([*subscripts, *spare], [*stage.tensor.shape, *[1] * len(spare)])
        self.is_stored = all_of([is_inside, self.lower_loads(setting.changes)])
        # Where one of these fails, the outer loops have nothing to do.
        adds = stage.filtered_body[0] if stage.is_scatter else TRUE
        self.outer_slacks = self.lower_slacks(stage.needed, adds)
        if setting.accumulates and self.inner:
            self.outer_slacks |= self._slacks_in_windows(stage.filtered_body[0])
        self.terms = self.lower_body()
        self.segments = self._cut()
        self.each_step: list[Statement] = []  # for a subclass to put in its innermost loop

    def lower_body(self) -> Sequence[Term]:
        """The terms that are evaluated for each copy."""
        return [self.lower_loads(self.stage.body)]

    def tile(self, copies: Copies) -> list[Statement]:
        """The work for one step of the outer loops."""
        tile = self.copies_of(copies, self.outer).values()
        return read_in_blocks(
            [s for at in tile for s in self.store(at, substitute(self.terms[0], at))]
        )

    def lower(self) -> list[Statement]:
        tiles, steps = (volume(map(self._passes, loops)) for loops in (self.outer, self.inner))
        is_long = typical(steps) > _LONGEST_UNBROKEN
        before, prefetches = spread(self.setting.streams, tiles * steps if is_long else tiles)
        self.each_step, each_tile = (prefetches, []) if is_long else ([], prefetches)
        return [*before, *self._open(self.outer, {}, lambda copies: each_tile + self.tile(copies))]

    def lower_loads(
        self, term: Term, known: Sequence[Term] = (), filters: Sequence[Term] = ()
    ) -> Term:
        lane = self.lane_loop.members[-1] if self.lane_loop else None
        return lower_loads(term, self.setting.views, lane, known, filters)

    def lower_slacks(self, *conditions: Term) -> dict[Term, Index]:
        slacks = bounds_in(*conditions)
        return {test: cast(Index, self.lower_loads(slack)) for test, slack in slacks.items()}

    def _slacks_in_windows(self, condition: Term) -> dict[Term, Index]:
        """The most that each can be in this part of a sum. Other results have nothing added."""
        slacks = self.lower_slacks(condition)
        for var, window in self.setting.windows.items():
            for test, slack in slacks.items():
                if var in self.stage.over and (slope := slack.slope(var)):
                    end = window.start + (window.size - 1) * (slope > 0)
                    slacks[test] = substitute(slack, {var: end})
        return slacks

    def bounds(self, loop: LoopLevel, copies: Copies, slacks: Mapping[Term, Index]) -> Bounds:
        """From the tests that limit this loop, and depend on none inside it."""
        var = loop.members[-1]
        known = {var, *self.fixed, *(member for outer in copies for member in outer.members)}
        unknown = {*self.stage.variables} - known
        due = {t: s for t, s in slacks.items() if limits(s, var) and not s.variables & unknown}
        return (
            Bounds.of(var, due, self.copies_of(copies, [*copies]).values()) if due else _UNBOUNDED
        )

    def _cut(self) -> dict[LoopLevel, list[Segment]]:
        tests = [term.index for term in postorder(self.terms) if isinstance(term, NonNegative)]
        cuts = {loop: self._segments(loop, None) for loop in self.loops}
        for loop in reversed(self.loops):
            var = loop.members[-1]
            # An outer loop's tests cost little, unless they choose between whole expressions.
            is_inner = loop.step > 1 or loop is self.loops[-1]
            if is_inner or (not self.inner and any(t.variables == {var} for t in tests)):
                peeled = self._segments(loop, interior_of(var, tests))
                if prod(map(len, {**cuts, loop: peeled}.values())) <= _MOST_VARIANTS:
                    cuts[loop] = peeled
        return cuts

    def _segments(self, loop: LoopLevel, interior: Stretch | None) -> list[Segment]:
        # Fewer accumulators would wait for each other, so rows that have them stay together.
        stays_whole = loop.lanes == 1 and loop in self.outer and bool(self.inner)
        short_step = loop.step if stays_whole else loop.lanes * loop.phases
        return segments(loop.extent, loop.step, interior, short_step)

    def _open(self, loops: Sequence[LoopLevel], copies: Copies, innermost: Body) -> list[Statement]:
        if not loops:
            return innermost(copies)

        def body(inner: Copies) -> list[Statement]:
            before, each_tile = self._prefetched_rows(loops, inner)
            return before + self._open(loops[1:], inner, lambda tile: each_tile + innermost(tile))

        bounds = self.bounds(loops[0], copies, self.outer_slacks)
        return self.loop(loops[0], copies, body, bounds=bounds)

    def _prefetched_rows(
        self, loops: Sequence[LoopLevel], copies: Copies
    ) -> tuple[list[Statement], list[Statement]]:
        """What opens a step of the first loop, and what goes with each tile in it."""
        if not (own := [stream for stream in self.setting.rows if stream.loop == loops[0]]):
            return [], []
        tile = self.copies_of(copies, [*copies]).values()
        rows = (replace(s, start=substitute(s.start, values)) for s in own for values in tile)
        return spread([*dict.fromkeys(rows)], volume(map(self._passes, loops[1:])))

    def loop(
        self,
        loop: LoopLevel,
        copies: Copies,
        body: Body,
        steps: Window | None = None,
        bounds: Bounds = _UNBOUNDED,
        unmasked: Body | None = None,
    ) -> list[Statement]:
        """All segments of a loop, each limited to the tile at hand and to its bounds.

        `unmasked` is the body for steps in which the tests of the bounds hold throughout.
        """
        steps = steps or self.steps(loop)
        statements: list[Statement] = []
        for segment in self.segments[loop]:
            count, scale = segment.count, loop.step // segment.stride
            ahead, span = steps.start * scale - segment.first, steps.size * scale
            live = bounds.some.touched(segment.stride, segment.first)
            ends = ((w.start + w.size) * scale - segment.first for w in steps.nested[1:])
            live = replace(live, stops=(*live.stops, *ends))
            if span == 1 and inside([ahead], [count]) is TRUE:
                inner = body({**copies, loop: _unrolled(loop, segment, ahead)})
                statements += guarded(live.holds(ahead), inner)
                continue
            if most(count) <= 1:
                inner = body({**copies, loop: _unrolled(loop, segment, literal(0))})
                inner = guarded(all_of([inside([-ahead], [span]), live.holds(literal(0))]), inner)
            else:
                var = Var(loop.members[-1].name, count)
                within = {**copies, loop: _unrolled(loop, segment, var)}
                start, stop = live.clamp(
                    apply("max", ahead, literal(0)), apply("min", ahead + span, index_of(count))
                )
                full = bounds.every.filled(segment.stride, segment.first)
                head, core, tail = live.around(full if unmasked else live, start, stop)
                edge = body(within) if head or tail else []
                parts = (head, edge), (core, (unmasked or body)(within)), (tail, edge)
                inner = [For(var, *stretch, own) for stretch, own in parts if stretch and own]
            # Reads move out of loops, and those of an empty segment may lie outside their tensor.
            statements += guarded(in_range(literal(0), count), inner)
        return statements

    def steps(self, loop: LoopLevel) -> Window:
        window = self.setting.windows.get(loop.members[0])
        if window is None:
            return Window(literal(0), ceil_div(loop.extent, loop.step))
        return window.scaled(loop.row, loop.step)

    def _passes(self, loop: LoopLevel) -> Size:
        """In a whole tile, if the loop is that long."""
        return minimum(self.steps(loop).size, ceil_div(loop.extent, loop.step))

    def copies_of(
        self, copies: Copies, loops: Sequence[LoopLevel]
    ) -> dict[tuple[int, ...], Values]:
        """The values of the variables, for each combination of these loops' copies."""
        tile = {}
        for position in product(*(range(len(copies[loop])) for loop in loops)):
            tile[position] = values = dict(self.fixed)
            for loop, copy in zip(loops, position):
                values |= copies[loop][copy]
        return tile

    def store(self, values: Values, value: Term) -> list[Statement]:
        setting, mask = self.setting, substitute(self.is_stored, values)
        buffer, offset = setting.views[self.stage.tensor].buffer, substitute(self.offset, values)
        reducer = self.stage.reducer if setting.accumulates else None
        store = Store(buffer, offset, value, reducer, bypasses_cache=setting.bypasses_cache)
        return [replace(store, mask=mask)] if lane_of(mask) else guarded(mask, [store])


def _overrun(loop: LoopLevel) -> Var:
    """How far a copy lies past its loop's end. It then repeats the last, and stores nothing."""
    return Var(f"{loop.members[0].name}.overrun", loop.step + 1)


def _unrolled(loop: LoopLevel, segment: Segment, step: Index) -> list[Values]:
    """Merged variables are contiguous, so the innermost can count for all of them."""
    outer: Values = dict.fromkeys(loop.members[:-1], literal(0))
    size, origin = segment.size, (step + segment.first) * segment.stride
    if size != segment.stride:  # it is the only step
        origin = index_of(segment.first) * segment.stride
    copies = []
    for group in range(0, most(size), loop.lanes * loop.phases):
        for start in range(group, min(group + loop.phases, most(size))):
            own = minimum(start, size - 1) if start else 0
            active = 1 if loop.lanes == 1 else ceil_div(size - own, loop.phases)
            lane = Lane(minimum(active, loop.lanes), loop.lanes)
            copies.append(outer | {loop.members[-1]: origin + lane * loop.phases + own})
            if own != start:
                copies[-1][_overrun(loop)] = index_of(start - own)
    return copies
