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
from math import ceil, prod

from gradloom.compiler.ir.expr import TRUE, NonNegative, Tensor, apply, inside
from gradloom.compiler.ir.graph import Stage
from gradloom.compiler.ir.index import Index, Var, literal, weighted
from gradloom.compiler.ir.terms import Term, postorder, substitute
from gradloom.compiler.loops.access import View, Window, lower_loads
from gradloom.compiler.loops.ir import For, Lane, Statement, Store, guarded, lane_of
from gradloom.compiler.loops.peeling import Segment, interior_of, segments
from gradloom.compiler.loops.prefetch import Stream, spread
from gradloom.compiler.loops.transposes import read_in_blocks
from gradloom.compiler.schedule.nest import LoopLevel, Nest

_MOST_VARIANTS = 12  # copies of a stage's innermost code that peeling may make
_LONGEST_UNBROKEN = 3  # steps of the inner loops between prefetches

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
        self.is_inside = inside(subscripts, stage.tensor.shape)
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

    def lower(self, streams: Sequence[Stream] = ()) -> list[Statement]:
        """The streams are prefetched on the way: with each tile, or each step of a long one."""
        tiles, steps = (prod(self.steps(p).size for p in ps) for ps in (self.outer, self.inner))
        is_long = steps > _LONGEST_UNBROKEN
        before, prefetches = spread(streams, tiles * steps if is_long else tiles)
        self.each_step, each_tile = (prefetches, []) if is_long else ([], prefetches)
        return [*before, *self._open(self.outer, {}, lambda copies: each_tile + self.tile(copies))]

    def lower_loads(
        self, term: Term, known: Sequence[Term] = (), filters: Sequence[Term] = ()
    ) -> Term:
        lane = self.lane_loop.members[-1] if self.lane_loop else None
        return lower_loads(term, self.setting.views, lane, known, filters)

    def _cut(self) -> dict[LoopLevel, list[Segment]]:
        tests = [term.index for term in postorder(self.terms) if isinstance(term, NonNegative)]
        cuts = {loop: segments(loop.extent, loop.step) for loop in self.loops}
        for loop in reversed(self.loops):
            var = loop.members[-1]
            # An outer loop's tests cost little, unless they choose between whole expressions.
            is_inner = loop.step > 1 or loop is self.loops[-1]
            if is_inner or (not self.inner and any(t.variables == {var} for t in tests)):
                peeled = segments(loop.extent, loop.step, interior_of(var, tests))
                if prod(map(len, {**cuts, loop: peeled}.values())) <= _MOST_VARIANTS:
                    cuts[loop] = peeled
        return cuts

    def _open(self, loops: Sequence[LoopLevel], copies: Copies, innermost: Body) -> list[Statement]:
        if not loops:
            return innermost(copies)
        return self.loop(loops[0], copies, lambda inner: self._open(loops[1:], inner, innermost))

    def loop(
        self, loop: LoopLevel, copies: Copies, body: Body, steps: Window | None = None
    ) -> list[Statement]:
        """All segments of a loop, each limited to the tile at hand."""
        steps = steps or self.steps(loop)
        statements: list[Statement] = []
        for segment in self.segments[loop]:
            count = segment.stop - segment.first
            start = apply("max", steps.start - segment.first, literal(0))
            stop = apply("min", steps.start + (steps.size - segment.first), literal(count))
            var = Var(loop.members[-1].name, count)
            if steps.size == 1 and inside([steps.start - segment.first], [count]) is TRUE:
                statements += body({**copies, loop: _unrolled(loop, segment, steps.start)})
                continue
            inner = body({**copies, loop: _unrolled(loop, segment, var + segment.first)})
            if count == 1:
                statements += guarded(inside([segment.first - steps.start], [steps.size]), inner)
            elif inner:
                statements.append(For(var, start, stop, inner))
        return statements

    def steps(self, loop: LoopLevel) -> Window:
        window = self.setting.windows.get(loop.members[0])
        if window is None:
            return Window(literal(0), ceil(loop.extent / loop.step))
        scale = loop.extent // loop.members[0].extent
        return Window(window.start * scale // loop.step, window.size * scale // loop.step)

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
        setting, mask = self.setting, substitute(self.is_inside, values)
        buffer, offset = setting.views[self.stage.tensor].buffer, substitute(self.offset, values)
        reducer = self.stage.reducer if setting.accumulates else None
        store = Store(buffer, offset, value, reducer, bypasses_cache=setting.bypasses_cache)
        return [replace(store, mask=mask)] if lane_of(mask) else guarded(mask, [store])


def _unrolled(loop: LoopLevel, segment: Segment, step: Index) -> list[Values]:
    """Merged variables are contiguous, so the innermost can count for all of them."""
    outer: Values = dict.fromkeys(loop.members[:-1], literal(0))
    copies = []
    for group in range(0, segment.size, loop.lanes * loop.phases):
        for start in range(group, min(group + loop.phases, segment.size)):
            lane = Lane(min(loop.lanes, ceil((segment.size - start) / loop.phases)), loop.lanes)
            position = weighted([step, lane], [loop.step, loop.phases], start)
            copies.append(outer | {loop.members[-1]: position})
    return copies
