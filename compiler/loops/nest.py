"""Lowers one stage to its loops, with a tile of accumulators in registers.

y[i, j] = sum(a[i, k] * b[k, j] for k)

for i in 0..M/2, j in 0..N/16:
    y.0 = 0; y.1 = 0
    for k in 0..K:
        y.0 += a[2 * i, k] * b[k, 16 * j + lane]
        y.1 += a[2 * i + 1, k] * b[k, 16 * j + lane]
    y[2 * i, 16 * j + lane] = y.0; y[2 * i + 1, 16 * j + lane] = y.1
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import ceil, isqrt, prod

from gradloom.compiler.ir.expr import (
    FALSE,
    TRUE,
    Apply,
    NonNegative,
    Tensor,
    all_of,
    apply,
    conjuncts,
    inside,
    non_negative,
    select,
)
from gradloom.compiler.ir.graph import Stage, identity
from gradloom.compiler.ir.index import Index, Var, literal
from gradloom.compiler.ir.terms import Term, postorder, substitute
from gradloom.compiler.loops.access import View, Window, lower_loads
from gradloom.compiler.loops.ir import (
    AcrossLanes,
    Assign,
    For,
    Lane,
    Register,
    Statement,
    Store,
    guarded,
    lane_of,
)
from gradloom.compiler.loops.peeling import Segment, interior_of, segments
from gradloom.compiler.loops.prefetch import Stream, spread
from gradloom.compiler.loops.transposes import read_in_blocks
from gradloom.compiler.schedule.nest import Loop, Nest

_MOST_VARIANTS = 12  # copies of a stage's innermost code that peeling may make
_LONGEST_UNBROKEN = 3  # steps of a reduction between prefetches
_SHORTEST_BLOCK = 32  # of a sum that is added up in blocks, to keep its rounding errors small

Values = dict[Var, Index]
# For each loop that is open, the values of its variables in each unrolled copy.
Copies = Mapping[Loop, Sequence[Values]]
Accumulators = Mapping[tuple[int, ...], Register]


@dataclass(frozen=True)
class Destination:
    view: View
    accumulates: bool  # it already holds a partial result
    bypasses_cache: bool = False


class NestLowering:
    def __init__(
        self,
        stage: Stage,
        nest: Nest,
        views: Mapping[Tensor, View],
        destination: Destination,
        windows: Mapping[Var, Window],
        fixed: Values,
    ) -> None:
        """`fixed` holds the variables that a scan steps."""
        self.stage, self.windows, self.destination = stage, windows, destination
        self.fixed = {var: literal(0) for var in stage.axes if var.extent == 1} | fixed
        in_registers = [loop for loop in nest.loops if loop.is_reduction and not stage.is_scatter]
        self.outer = [loop for loop in nest.loops if loop not in in_registers]
        self.inner = in_registers
        self.lane_loop = next((loop for loop in nest.loops if loop.lanes > 1), None)
        # The loops whose copies each have an accumulator, the shortest last, as its operands stay.
        self.tiled = [loop for loop in nest.loops if loop not in self.inner or loop.lanes > 1]
        self.tiled.sort(key=lambda loop: -loop.unroll)

        condition, value = stage.filtered_body
        varying = {var for loop in nest.loops if loop.step > 1 for var in loop.members}
        self.branches = [t for t in conjuncts(condition) if self._is_branch(t, varying)]
        lane = self.lane_loop.members[-1] if self.lane_loop else None

        def lower(term: Term, filters: Sequence[Term] = ()) -> Term:
            return lower_loads(term, views, lane, self.branches, filters)

        self.condition = lower(all_of(t for t in conjuncts(condition) if t not in self.branches))
        self.value = lower(value, conjuncts(condition))
        subscripts: list[Index] = [lower(s) for s in stage.subscripts]  # type: ignore[misc]
        self.offset = destination.view.offset(subscripts)
        self.is_inside = inside(subscripts, stage.tensor.shape)
        self.segments = self._cut(nest.loops)
        self.each_step: list[Statement] = []

    def _is_branch(self, test: Term, varying: set[Var]) -> bool:
        """A test of indices alone, which is the same for the whole tile, can skip the tile."""
        is_plain = all(isinstance(part, Index) for part in postorder(test.children))
        return (
            bool(self.inner)
            and isinstance(test, NonNegative)
            and is_plain
            and not test.variables & varying
        )

    def _cut(self, loops: Sequence[Loop]) -> dict[Loop, list[Segment]]:
        roots = [self.condition, self.value]
        tests = [term.index for term in postorder(roots) if isinstance(term, NonNegative)]
        cuts = {loop: segments(loop.extent, loop.step) for loop in loops}
        for loop in reversed(loops):
            if loop.step > 1 or loop is loops[-1]:
                peeled = segments(loop.extent, loop.step, interior_of(loop.members[-1], tests))
                if prod(map(len, {**cuts, loop: peeled}.values())) <= _MOST_VARIANTS:
                    cuts[loop] = peeled
        return cuts

    def lower(self, streams: Sequence[Stream] = ()) -> list[Statement]:
        """The streams are prefetched on the way: with each tile, or each step of a long sum."""
        tiles, steps = (prod(self._steps(p).size for p in ps) for ps in (self.outer, self.inner))
        is_long = steps > _LONGEST_UNBROKEN
        before, prefetches = spread(streams, tiles * steps if is_long else tiles)
        self.each_step = prefetches if is_long else []

        def tile(copies: Copies) -> list[Statement]:
            work = (
                self._reduce(copies) if self.inner else read_in_blocks(self._store_values(copies))
            )
            return work if is_long else [*prefetches, *work]

        return [*before, *self._open(self.outer, {}, tile)]

    def _open(
        self, loops: Sequence[Loop], copies: Copies, innermost: Callable[[Copies], list[Statement]]
    ) -> list[Statement]:
        if not loops:
            return innermost(copies)
        return self._loop(loops[0], copies, lambda inner: self._open(loops[1:], inner, innermost))

    def _loop(
        self,
        loop: Loop,
        copies: Copies,
        body: Callable[[Copies], list[Statement]],
        steps: Window | None = None,
    ) -> list[Statement]:
        """All segments of a loop, each limited to the tile at hand."""
        steps = steps or self._steps(loop)
        statements: list[Statement] = []
        for segment in self.segments[loop]:
            count = segment.stop - segment.first
            start = apply("max", steps.start - segment.first, literal(0))
            stop = apply("min", steps.start + (steps.size - segment.first), literal(count))
            var = Var(loop.members[-1].name, count)
            inner = body({**copies, loop: _unrolled(loop, segment, var + segment.first)})
            if count == 1:
                is_reached = inside([segment.first - steps.start], [steps.size])
                statements += guarded(is_reached, inner)
            elif inner:
                statements.append(For(var, start, stop, inner))
        return statements

    def _steps(self, loop: Loop) -> Window:
        window = self.windows.get(loop.members[0])
        if window is None:
            return Window(literal(0), ceil(loop.extent / loop.step))
        scale = loop.extent // loop.members[0].extent
        return Window(window.start * scale // loop.step, window.size * scale // loop.step)

    def _tile(self, copies: Copies, loops: Sequence[Loop]) -> dict[tuple[int, ...], Values]:
        """The values of all open variables, for each copy of these loops."""
        tile = {}
        for position in product(*(range(len(copies[loop])) for loop in loops)):
            tile[position] = values = dict(self.fixed)
            for loop, copy in zip(loops, position):
                values |= copies[loop][copy]
        return tile

    def _store(self, values: Values, value: Term, condition: Term = TRUE) -> list[Statement]:
        reducer = self.stage.reducer if self.destination.accumulates else None
        offset, mask = substitute(self.offset, values), substitute(self.is_inside, values)
        if reducer:
            value = select(condition, value, identity(reducer, value.dtype))
        store = Store(
            self.destination.view.buffer,
            offset,
            value,
            reducer,
            bypasses_cache=self.destination.bypasses_cache,
        )
        return [replace(store, mask=mask)] if lane_of(mask) else guarded(mask, [store])

    def _store_values(self, copies: Copies) -> list[Statement]:
        return [
            statement
            for values in self._tile(copies, self.outer).values()
            for statement in self._store(
                values, substitute(self.value, values), substitute(self.condition, values)
            )
        ]

    def _reduce(self, copies: Copies) -> list[Statement]:
        assert self.stage.reducer
        lanes = self.lane_loop.lanes if self.lane_loop else 1
        counts = [len(copies[loop]) if loop in copies else loop.unroll for loop in self.tiled]
        positions = list(product(*map(range, counts)))
        name, dtype = self.stage.tensor.name, self.stage.tensor.dtype
        registers = {p: Register(f"{name}.{k}", dtype, lanes) for k, p in enumerate(positions)}
        statements = self._clear(registers) + self._accumulate(self.inner, copies, registers)

        outer = [loop for loop in self.tiled if loop in self.outer]
        parts: dict[tuple[int, ...], list[Term]] = {}
        for position, register in registers.items():
            own = tuple(copy for loop, copy in zip(self.tiled, position) if loop in self.outer)
            parts.setdefault(own, []).append(register)
        for position, values in self._tile(copies, outer).items():
            result = _by_halves(self.stage.reducer, parts[position])
            if self.lane_loop in self.inner:
                result = AcrossLanes(self.stage.reducer, result)
            statements += self._store(values, result)
        return statements

    def _clear(self, registers: Accumulators) -> list[Statement]:
        zero = identity(str(self.stage.reducer), self.stage.tensor.dtype)
        return [Assign(register, zero) for register in registers.values()]

    def _accumulate(
        self, loops: Sequence[Loop], copies: Copies, registers: Accumulators, may_block: bool = True
    ) -> list[Statement]:
        """The reduction loops. A branch goes just inside the last loop that it depends on."""
        waiting = {var for loop in loops for var in loop.members}
        newest = (
            self.inner[len(self.inner) - len(loops) - 1] if len(loops) < len(self.inner) else None
        )
        due = [
            test
            for test in self.branches
            if not test.variables & waiting
            and (newest is None or test.variables & {*newest.members})
        ]
        values = self.fixed | {
            var: i for options in copies.values() for var, i in options[0].items()
        }
        condition = substitute(all_of(due), values)
        if condition is FALSE:
            return []
        if not loops:
            return guarded(
                condition, [*self.each_step, *read_in_blocks(self._update(copies, registers))]
            )
        if may_block and (size := self._block_size(loops, len(registers))):
            return guarded(condition, self._in_blocks(loops, size, copies, registers))

        def body(inner: Copies) -> list[Statement]:
            return self._accumulate(loops[1:], inner, registers, may_block)

        return guarded(condition, self._loop(loops[0], copies, body))

    def _block_size(self, loops: Sequence[Loop], accumulators: int) -> int | None:
        """How many steps of the first loop to add up apart, if a long sum is cut at this loop."""
        if self.stage.reducer != "add" or not self.stage.tensor.dtype.is_float:
            return None

        def length(loops: Sequence[Loop]) -> int:
            return prod(self._steps(p).size * (p.unroll if p.lanes == 1 else 1) for p in loops)

        # With many accumulators the second set lives in memory, so it is visited less often.
        block = max(_SHORTEST_BLOCK * ceil(accumulators / 8) ** 2, isqrt(length(self.inner)))
        if length(loops[1:]) > 2 * block or length(loops) <= 2 * block:
            return None
        return max(1, block * self._steps(loops[0]).size // length(loops))

    def _in_blocks(
        self, loops: Sequence[Loop], size: int, copies: Copies, totals: Accumulators
    ) -> list[Statement]:
        steps = self._steps(loops[0])
        if loops[0].members[0] in self.windows:  # a block must not run on into the next tile
            size = max(divisor for divisor in range(1, size + 1) if steps.size % divisor == 0)
        block = Var(f"{loops[0].members[-1].name}.block", ceil(steps.size / size))
        parts = {p: Register(f"{r.name}.part", r.dtype, r.lanes) for p, r in totals.items()}

        def body(inner: Copies) -> list[Statement]:
            return self._accumulate(loops[1:], inner, parts, may_block=False)

        loop = self._loop(loops[0], copies, body, Window(steps.start + block * size, size))
        merge = [Assign(total, apply("add", total, parts[p])) for p, total in totals.items()]
        return [For(block, literal(0), literal(block.extent), [*self._clear(parts), *loop, *merge])]

    def _update(self, copies: Copies, registers: Accumulators) -> list[Statement]:
        chained = [loop for loop in self.inner if loop not in self.tiled]
        # Copies of the longest loop come outermost: its operand streams past the others.
        order = sorted([*self.tiled, *chained], key=lambda loop: -loop.unroll)
        statements: list[Statement] = []
        for position, values in self._tile(copies, order).items():
            register = registers[tuple(position[order.index(loop)] for loop in self.tiled)]
            condition = substitute(self.condition, values)
            if condition is FALSE:
                continue
            if self.lane_loop in self.inner and self.lane_loop:
                condition = all_of(
                    [condition, _is_active(values[self.lane_loop.members[-1]], register.lanes)]
                )
            updated = _combine(str(self.stage.reducer), register, substitute(self.value, values))
            statements.append(Assign(register, select(condition, updated, register)))
        return statements


def _unrolled(loop: Loop, segment: Segment, step: Index) -> list[Values]:
    """Merged variables are contiguous, so the innermost can count for all of them."""
    outer: Values = dict.fromkeys(loop.members[:-1], literal(0))
    copies = []
    for start in range(0, segment.size, loop.lanes):
        lane = Lane(min(loop.lanes, segment.size - start), loop.lanes)
        copies.append(outer | {loop.members[-1]: step * loop.step + start + lane})
    return copies


def _is_active(position: Index, width: int) -> Term:
    lane = lane_of(position)
    return non_negative((lane.high if lane else 0) - Lane(width, width))


def _combine(reducer: str, accumulator: Term, value: Term) -> Term:
    """This is the only place where a product and a sum fuse, so other values round as written."""
    if reducer == "add" and isinstance(value, Apply) and value.op == "mul" and value.dtype.is_float:
        return Apply.of("fma", [*value.children, accumulator], value.dtype)
    return apply(reducer, accumulator, value)


def _by_halves(reducer: str, parts: Sequence[Term]) -> Term:
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    return apply(reducer, _by_halves(reducer, parts[:half]), _by_halves(reducer, parts[half:]))
