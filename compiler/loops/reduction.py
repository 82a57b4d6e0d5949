"""Lowers a reduction, with a tile of accumulators in registers.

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
from dataclasses import replace
from itertools import product
from math import ceil, inf, isqrt, prod

from gradloom.compiler import prices
from gradloom.compiler.ir.expr import (
    FALSE,
    TRUE,
    Apply,
    NonNegative,
    all_of,
    apply,
    conjuncts,
    loads_in,
    negation,
    non_negative,
    select,
)
from gradloom.compiler.ir.graph import identity
from gradloom.compiler.ir.index import Index, Var, index_of, literal, most, typical
from gradloom.compiler.ir.sizes import ceil_div
from gradloom.compiler.ir.terms import Term, postorder, substitute
from gradloom.compiler.ir.words import DOTS
from gradloom.compiler.loops.access import Window
from gradloom.compiler.loops.bounds import Interval, holds_anywhere
from gradloom.compiler.loops.ir import (
    AcrossLanes,
    Assign,
    For,
    Lane,
    Register,
    Statement,
    guarded,
    lane_of,
)
from gradloom.compiler.loops.nest import Body, Copies, NestLowering, Values
from gradloom.compiler.loops.transposes import read_in_blocks
from gradloom.compiler.schedule.nest import LoopLevel

_SHORTEST_BLOCK = 16  # of a sum that is added up in blocks, to keep its rounding errors small
_FEWEST_UNMASKED = 6  # steps, for which a loop without masks is worth its code

Accumulators = Mapping[tuple[int, ...], Register]
Settled = frozenset[Term]  # tests of the filter that the open loops make true


class ReductionLowering(NestLowering):
    def lower_body(self) -> Sequence[Term]:
        self.reducer = str(self.stage.reducer)
        # The loops whose copies each have an accumulator.
        self.tiled = [loop for loop in self.loops if loop in self.outer or loop.lanes > 1]
        condition, value = self.stage.filtered_body
        self.tests, self.value = conjuncts(condition), value
        self.slacks = self.lower_slacks(condition)
        self.branches = [test for test in self.tests if self._is_branch(test)]
        # Those that no step of the reduction changes are applied once, to its result.
        self.once = {
            test: self.lower_loads(test)
            for test in self.tests
            if test not in self.branches and test.variables.isdisjoint(self.stage.over)
        }
        # Those that a long inner loop leaves alone are applied after it.
        masks = [test for test in self.tests if test not in (*self.branches, *self.once)]
        self.deferred = {
            test: self.lower_loads(test) for test in masks if self._is_deferrable(test)
        }
        self._lowered: dict[Settled, tuple[Term, Term]] = {}
        return *self._step(frozenset()), *self.once.values(), *self.deferred.values()

    def _step(self, settled: Settled) -> tuple[Term, Term]:
        """The mask and the value of a step in which some tests are known to hold."""
        if settled not in self._lowered:
            known = [*self.branches, *settled]
            elsewhere = *known, *self.once, *self.deferred
            mask = all_of(test for test in self.tests if test not in elsewhere)
            value = self.lower_loads(self.value, known, self.tests)
            self._lowered[settled] = self.lower_loads(mask, known), value
        return self._lowered[settled]

    def _is_branch(self, test: Term) -> bool:
        """A test of indices alone, which is the same for the whole tile, can skip the tile."""
        varying = (var for loop in self.loops if loop.step > 1 for var in loop.members)
        is_plain = all(isinstance(part, Index) for part in postorder(test.children))
        return isinstance(test, NonNegative) and is_plain and test.variables.isdisjoint(varying)

    def _is_deferrable(self, test: Term) -> bool:
        """Whether all steps of the loops inside it agree on it, and are many."""
        depth = self._depth_of(test)
        steps = prod(typical(self._passes(loop)) for loop in self.inner[depth:])
        is_shared = all(p.step == 1 or test.variables.isdisjoint(p.members) for p in self.inner)
        return is_shared and depth < len(self.inner) and steps >= prices.MASKED_STEPS

    def tile(self, copies: Copies) -> list[Statement]:
        counts = [len(copies[loop]) if loop in copies else loop.unroll for loop in self.tiled]
        tensor, positions = self.stage.tensor, product(*map(range, counts))
        registers = {
            p: Register(f"{tensor.name}.{k}", tensor.dtype, self.lanes)
            for k, p in enumerate(positions)
        }
        tile, start = self.copies_of(copies, self.outer), identity(self.reducer, tensor.dtype)
        is_live = all_of(
            holds_anywhere(lowered, self.slacks.get(test), tile.values())
            for test, lowered in self.once.items()
            if test in self.slacks or loads_in(test)
        )
        statements = self._clear(registers)
        statements += guarded(is_live, self._accumulate(0, copies, registers, frozenset()))
        for position, values in tile.items():
            own = [register for p, register in registers.items() if p[: len(position)] == position]
            result = _by_halves(self.reducer, own)
            if self.lane_loop in self.inner:
                result = AcrossLanes(self.reducer, result)
            statements += self.store(values, select(self._counts(values), result, start))
        return statements

    def _counts(self, values: Values) -> Term:
        return substitute(all_of(self.once.values()), values)

    def _clear(self, registers: Accumulators) -> list[Statement]:
        start = identity(self.reducer, self.stage.tensor.dtype)
        return [Assign(register, start) for register in registers.values()]

    def _accumulate(
        self,
        depth: int,
        copies: Copies,
        registers: Accumulators,
        settled: Settled,
        may_block: bool = True,
    ) -> list[Statement]:
        """The reduction loops from `depth` in."""
        values = self.fixed | {var: at for own in copies.values() for var, at in own[0].items()}
        due = (
            test for test in self.branches if self._depth_of(test) == depth and test not in settled
        )
        condition = substitute(all_of(due), values)
        if condition is FALSE:
            return []
        if depth == len(self.inner):
            updates = read_in_blocks(self._update(copies, registers, settled))
            return guarded(condition, self.each_step + updates)
        saved, restored = self._save_and_restore(depth, copies, registers, settled)
        summed = self._inner_loop(depth, copies, registers, settled, may_block)
        return guarded(condition, saved + summed + restored)

    def _save_and_restore(
        self, depth: int, copies: Copies, registers: Accumulators, settled: Settled
    ) -> tuple[list[Statement], list[Statement]]:
        """What goes around the loops from `depth` in, to undo them where a deferred test fails."""
        due = (test for test in self.deferred if self._depth_of(test) == depth)
        if (mask := all_of(self.deferred[test] for test in due if test not in settled)) is TRUE:
            return [], []
        tile = self.copies_of(copies, [*copies])
        by_result = {position[: len(self.outer)]: values for position, values in tile.items()}
        saved: list[Statement] = []
        restored: list[Statement] = []
        for position, own in registers.items():
            if (counts := substitute(mask, by_result[position[: len(self.outer)]])) is not TRUE:
                old = Register(f"{own.name}.before.{depth}", own.dtype, own.lanes)
                saved.append(Assign(old, own))
                restored.append(Assign(own, select(counts, own, old)))
        return saved, restored

    def _inner_loop(
        self, depth: int, copies: Copies, registers: Accumulators, settled: Settled, may_block: bool
    ) -> list[Statement]:
        loop = self.inner[depth]
        bounds = self.bounds(loop, copies, self.slacks)
        size = self._block_size(depth, len(registers)) if may_block else None
        is_split = loop.step == 1 or self._typical_steps(loop) >= _FEWEST_UNMASKED
        takes_turns = bool(bounds.tests) and len(self.inner) == len(registers) == loop.step == 1

        def run(sums: Accumulators, steps: Window | None = None) -> list[Statement]:
            before, turn, after = self._turns(*sums.values()) if takes_turns else ([], [], [])

            def body(known: Settled) -> Body:
                blocks = may_block and not size
                return lambda inner: self._accumulate(depth + 1, inner, sums, known, blocks) + turn

            unmasked = body(settled | bounds.tests) if bounds.tests and is_split else None
            return before + self.loop(loop, copies, body(settled), steps, bounds, unmasked) + after

        if not size:
            return run(registers)
        steps, live = self.steps(loop), bounds.some.touched(loop.step)
        if not bounds.tests or self._typical_steps(loop) >= size:
            return self._in_blocks(loop, size, live, registers, run)
        # Finding the blocks of a short row would cost as much as adding it up.
        start, stop = live.clamp(steps.start, steps.start + steps.size)
        is_short = apply("le", apply("sub", stop, start), literal(size))
        blocks = self._in_blocks(loop, 1 << size.bit_length() - 1, live, registers, run)
        return guarded(is_short, run(registers)) + guarded(negation(is_short), blocks)

    def _turns(self, own: Register) -> tuple[list[Statement], list[Statement], list[Statement]]:
        """What goes before, in and after a loop, for a lone accumulator to alternate with another.

        A step then need not wait for the last. Unrolling would do that too, but needs masks.
        """
        other, held = (Register(f"{own.name}.{n}", own.dtype, own.lanes) for n in ("other", "held"))
        return (
            [Assign(other, identity(self.reducer, own.dtype))],
            [Assign(held, own), Assign(own, other), Assign(other, held)],
            [Assign(own, apply(self.reducer, own, other))],
        )

    def _typical_steps(self, loop: LoopLevel) -> float:
        lengths = (bounded.length for bounded in self.stage.ranges if bounded.var in loop.members)
        return min(lengths, default=inf) / loop.step

    def _depth_of(self, test: Term) -> int:
        """A branch goes just inside the last loop that it depends on."""
        used = (
            k + 1
            for k, loop in enumerate(self.inner)
            if not test.variables.isdisjoint(loop.members)
        )
        return max(used, default=0)

    def _block_size(self, depth: int, accumulators: int) -> int | None:
        """How many steps of a loop to add up apart, if a long sum is cut at this loop."""
        if self.reducer != "add" or not self.stage.tensor.dtype.is_float:
            return None

        def length(start: int) -> int:
            return prod(
                most(self.steps(p).size) * (p.unroll if p.lanes == 1 else 1)
                for p in self.inner[start:]
            )

        # A plain sum waits for memory anyway. A contraction pays for each visit to the second set
        # of accumulators, the more so once those no longer fit the registers.
        is_plain = len(self.stage.loads) == 1
        shortest = _SHORTEST_BLOCK * (1 if is_plain else 2 * ceil(accumulators / 8) ** 2)
        block = max(shortest, isqrt(length(0)))
        if length(depth + 1) > 2 * block or length(depth) <= 2 * block:
            return None
        return max(1, block * most(self.steps(self.inner[depth]).size) // length(depth))

    def _in_blocks(
        self,
        loop: LoopLevel,
        size: int,
        live: Interval,
        totals: Accumulators,
        run: Callable[[Accumulators, Window], list[Statement]],
    ) -> list[Statement]:
        steps = self.steps(loop)
        is_tiled = loop.members[0] in self.setting.windows
        if is_tiled:  # a last block that is cut off costs a test
            size = next((n for n in range(size, size // 2, -1) if steps.size % n == 0), size)
        block = Var(f"{loop.members[-1].name}.block", ceil_div(steps.size, size))
        parts = {p: Register(f"{r.name}.part", r.dtype, r.lanes) for p, r in totals.items()}
        part = steps.part(block + 0, size)
        summed = run(parts, part if is_tiled else replace(part, within=None))
        merge = [Assign(total, apply("add", total, parts[p])) for p, total in totals.items()]
        blocks = live.touched(1, steps.start).touched(size)
        start, stop = blocks.clamp(literal(0), index_of(block.extent))
        return [For(block, start, stop, [*self._clear(parts), *summed, *merge])]

    def _update(self, copies: Copies, registers: Accumulators, settled: Settled) -> list[Statement]:
        mask, value = self._step(settled)
        # Copies of the longest loop come outermost: its operand streams past the others.
        order = sorted(self.loops, key=lambda loop: -loop.unroll)
        statements: list[Statement] = []
        for position, values in self.copies_of(copies, order).items():
            register = registers[tuple(position[order.index(loop)] for loop in self.tiled)]
            condition = substitute(mask, values)
            if self.lane_loop and self.lane_loop.is_reduction:
                condition = all_of(
                    [condition, _is_active(values[self.lane_loop.members[-1]], self.lanes)]
                )
            if condition is not FALSE and self._counts(values) is not FALSE:
                updated = _combine(self.reducer, register, substitute(value, values))
                statements.append(Assign(register, select(condition, updated, register)))
        return statements


def _is_active(position: Index, width: int) -> Term:
    lane = lane_of(position)
    return non_negative((lane.extent - 1 if lane else 0) - Lane(width, width))


def _combine(reducer: str, accumulator: Term, value: Term) -> Term:
    """This is the only place where a product and a sum fuse, so other values round as written."""
    if reducer == "add" and isinstance(value, Apply) and value.op == "mul" and value.dtype.is_float:
        return Apply.of("fma", [*value.children, accumulator], value.dtype)
    if isinstance(value, Apply) and value.op in DOTS.values():
        return Apply.of(value.op, [*value.children, accumulator], value.dtype)
    return apply(reducer, accumulator, value)


def _by_halves(reducer: str, parts: Sequence[Term]) -> Term:
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    return apply(reducer, _by_halves(reducer, parts[:half]), _by_halves(reducer, parts[half:]))
