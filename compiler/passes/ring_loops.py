"""Builds the loop for a scan whose stages read each other at constant distances in time.

| in the scan                      | in the loop                                  |
| a state, read `d` steps later    | `d` carries                                  |
| a state, read at one step, later | a last carry                                 |
| a state, read in any other way   | a stack                                      |
| a reduction over time            | a carry                                      |
| an operand along the time axis   | a slice, or a lookup by the counter          |

Tests such as `t == 0` would slow every step. So the body branches, and those near the ends have
code of their own.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gradloom.compiler.ir.builder import GraphBuilder
from gradloom.compiler.ir.control_building import add_cond, add_loop
from gradloom.compiler.ir.dtypes import F64, I64
from gradloom.compiler.ir.expr import (
    Load,
    NonNegative,
    Tensor,
    apply,
    bounded,
    convert,
    in_range,
    load,
    masked,
    select,
)
from gradloom.compiler.ir.graph import (
    Control,
    Graph,
    Node,
    Scan,
    Stage,
    axes_for,
    compute,
    fresh_var,
    identity,
    stages_of,
)
from gradloom.compiler.ir.index import Index, Var, index_of, most, size_of, typical
from gradloom.compiler.ir.sizes import is_size
from gradloom.compiler.ir.terms import Term, postorder, substitute
from gradloom.dsl.lazy import lazy

MOST_CARRIES = 4  # for one state. All but the first cost a copy in each step.
_LONGEST_NARROW_SUM = 1024  # steps; a longer one adds in f64, as it cannot add in blocks


@dataclass(frozen=True)
class Ring:
    """A scan, seen as rows: what a stage computes in one step. Its clock may be a reduction's."""

    scan: Scan

    @lazy
    def stages(self) -> list[Stage]:
        return list(stages_of([self.scan]))

    @property
    def direction(self) -> int:
        return -1 if self.scan.backwards else 1

    @lazy
    def states(self) -> dict[Tensor, Stage]:
        return {s.tensor: s for s in self.stages if self.scan.clocks[s.tensor].var in s.axes}

    @lazy
    def totals(self) -> dict[Tensor, Stage]:
        return {stage.tensor: stage for stage in self.stages if stage.tensor not in self.states}

    @lazy
    def largest_row(self) -> int:
        return max(tensor.bytes for tensor in self.states) // typical(self.scan.length)

    @lazy
    def large(self) -> set[Tensor]:
        return set(filter(self.is_large, self.states))

    def is_large(self, tensor: Tensor) -> bool:
        return 8 * tensor.bytes >= self.largest_row * typical(self.scan.length)

    def time_axis(self, state: Tensor) -> int:
        return self.states[state].subscripts.index(self.scan.clocks[state].var)

    def within_row(self, read: Load) -> list[Index]:
        return [s for k, s in enumerate(read.subscripts) if k != self.time_axis(read.tensor)]

    def age(self, read: Load, step: Index) -> int | None:
        """How many steps before this one the row was made, if a carry can hold it."""
        made = read.subscripts[self.time_axis(read.tensor)] + self.scan.clocks[read.tensor].delay
        age = size_of((step - made) * self.direction)
        return age if isinstance(age, int) and 0 <= age <= MOST_CARRIES else None

    @property
    def is_in_step(self) -> bool:
        clocks = self.scan.clocks
        return all(
            read.tensor in self.states
            and self.age(read, clocks[s.tensor].var + clocks[s.tensor].delay) is not None
            for s in self.stages
            for read in s.loads
            if read.tensor in clocks
        )

    def read_whole(self, others: Sequence[Stage], roots: Sequence[Tensor]) -> set[Tensor]:
        """The states that are wanted at more than a few fixed times."""
        times: dict[Tensor, set[Index]] = {state: set() for state in self.states}
        for read in (read for stage in others for read in stage.loads if read.tensor in times):
            times[read.tensor].add(read.subscripts[self.time_axis(read.tensor)])
        return {
            state
            for state, own in times.items()
            if state in roots or len(own) > MOST_CARRIES or not all(map(is_size, own))
        }


def as_loop(ring: Ring, others: Sequence[Node], roots: Sequence[Tensor]) -> list[Node]:
    """The nodes that take the scan's place, and the others, which now read those."""
    operands = [tensor for node in others if isinstance(node, Control) for tensor in node.reads]
    outside = [node for node in others if isinstance(node, Stage | Scan)]
    loop = _RingLoop(ring, ring.read_whole([*stages_of(outside)], [*roots, *operands]))
    is_reader = {node for node in outside if not ring.states.keys().isdisjoint(node.reads)}
    kept = [
        node.with_loads(loop.afterwards)
        if isinstance(node, Stage | Scan) and node in is_reader
        else node
        for node in others
    ]
    return [*loop.nodes(), *kept]


class _RingLoop:
    def __init__(self, ring: Ring, stacked: set[Tensor]) -> None:
        self.ring, self.clocks, self.length = ring, ring.scan.clocks, ring.scan.length
        self.stacked = [state for state in ring.states if state in stacked]
        self.counter = Tensor("t", (), I64)
        self.variables = [var for stage in ring.stages for var in stage.variables]
        self.rows = {t: _without_axis(t, ring.time_axis(t)) for t in ring.states}
        # The carries: a state's rows from the newest on, those at fixed times, and the totals.
        self.history: dict[Tensor, list[Tensor]] = {state: [] for state in ring.states}
        self.snapshots: dict[tuple[Tensor, Index], Tensor] = {}
        self.totals = {total: self._accumulator(stage) for total, stage in ring.totals.items()}
        self.lasts = {carry: replace(carry) for carry in self.totals.values()}
        self.slices: dict[Tensor, Tensor] = {}

    def _accumulator(self, stage: Stage) -> Tensor:
        is_long = stage.reducer == "add" and most(self.length) > _LONGEST_NARROW_SUM
        total = stage.tensor
        return replace(total, dtype=F64 if is_long and total.dtype.is_float else total.dtype)

    def afterwards(self, read: Load) -> Term:
        """What a read from outside the loop becomes."""
        ring, state = self.ring, read.tensor
        if state not in ring.states or state in self.stacked:
            return read
        time = read.subscripts[ring.time_axis(state)]
        if age := ring.age(read, index_of(-1 if ring.scan.backwards else self.length)):
            carry = self._aged(state, age)
        else:
            carry = self.snapshots.setdefault((state, time), replace(self.rows[state]))
        last = self.lasts.setdefault(carry, replace(carry))
        return masked(
            in_range(time, self.clocks[state].var.extent), load(last, ring.within_row(read))
        )

    def nodes(self) -> list[Node]:
        ring, outer = self.ring, GraphBuilder()
        body = self._body()
        reducers = {self.totals[total]: stage.reducer for total, stage in ring.totals.items()}
        carries = [
            outer.compute(c.name, axes_for(c.shape), identity(reducers.get(c) or "add", c.dtype))
            for c in self._carries
        ]
        written = add_loop(outer, body, carries, [*self.slices], self.length, ring.scan.backwards)
        lasts = {new: self.lasts[c] for c, new in zip(self._carries, written) if c in self.lasts}
        nodes: list[Node] = [node.writing(lasts) for node in outer.nodes]
        for total, stage in ring.totals.items():
            value = convert(load(self.lasts[self.totals[total]], stage.axes), total.dtype)
            nodes.append(compute(total, stage.axes, value, span=stage.span))
        for state, stack in zip(self.stacked, written[len(carries) :], strict=True):
            axes, axis = list(axes_for(state.shape)), ring.time_axis(state)
            subscripts = [axes[axis] + self.clocks[state].delay, *axes[:axis], *axes[axis + 1 :]]
            nodes.append(
                compute(state, axes, load(stack, subscripts), span=ring.states[state].span)
            )
        return nodes

    @property
    def _carries(self) -> list[Tensor]:
        aged = (carry for carries in self.history.values() for carry in carries)
        return [*aged, *self.snapshots.values(), *self.totals.values()]

    def _body(self) -> Graph:
        anywhere = fresh_var("step", self.length, self.variables)
        general, builder = self._step(anywhere), GraphBuilder()
        first, last = _margins(general, anywhere)
        inner = size_of(self.length - first - last)
        step = self._counted(general, anywhere, 0)
        if (first or last) and typical(inner) > 1:
            between = fresh_var("step", inner, self.variables)
            interior = self._counted(self._step(between + first), between, first)
            now = bounded(load(self.counter, ()), anywhere.high + 1)
            is_interior = builder.compute("is_interior", (), in_range(now - first, inner))
            step = builder.finish(add_cond(builder, is_interior, [interior, step]))
        own = (self.counter, *self._carries, *self.slices.values())
        return replace(step, inputs=own).capturing(step.inputs)

    def _counted(self, step: Graph, var: Var, first: int) -> Graph:
        """With the counter in place of a variable that starts at its value `first`."""
        value = bounded(load(self.counter, ()), var.high + 1 + first, first) - first
        builder = GraphBuilder()
        builder.nodes += [
            s.with_terms(lambda term: value if term is var else term) for s in step.stages
        ]
        return builder.finish(step.outputs).renamed({})

    def _step(self, step: Index) -> Graph:
        """Gives the next carries, and then the rows to stack. The step is still a free variable."""
        builder, nexts = GraphBuilder(), {}
        for state, stage in self.ring.states.items():
            builder.nodes.append(self._row(stage, self.rows[state], step))
        for total, stage in self.ring.totals.items():
            part, carry = self._row(stage, replace(total), step), self.totals[total]
            reducer, clock = stage.reducer or "add", self.clocks[total]
            nexts[carry] = carry
            if part.body is not identity(reducer, total.dtype):
                old = load(carry, stage.axes)
                new = apply(reducer, old, convert(load(part.tensor, stage.axes), carry.dtype))
                value = select(in_range(step - clock.delay, clock.var.extent), new, old)
                builder.nodes.append(part)
                nexts[carry] = builder.compute(total.name, stage.axes, value, span=stage.span)
        for (state, time), carry in self.snapshots.items():
            axes, is_due = axes_for(carry.shape), apply("eq", step - self.clocks[state].delay, time)
            value = select(is_due, load(self.rows[state], axes), load(carry, axes))
            nexts[carry] = builder.compute(
                state.name, axes, value, span=self.ring.states[state].span
            )
        for state, carries in self.history.items():
            nexts |= zip(carries, [self.rows[state], *carries])
        rows = (self.rows[state] for state in self.stacked)
        return builder.finish([*(nexts[carry] for carry in self._carries), *rows])

    def _row(self, stage: Stage, row: Tensor, step: Index) -> Stage:
        clock = self.clocks[stage.tensor]
        stage = stage.with_loads(lambda read: self._inside(read, clock.var + clock.delay))
        now = {clock.var: step - clock.delay}
        subscripts = tuple(substitute(s, now) for s in stage.subscripts if s is not clock.var)
        body, over = substitute(stage.body, now), tuple(v for v in stage.over if v is not clock.var)
        if stage.is_scatter:
            return replace(stage, tensor=row, subscripts=subscripts, body=body)
        axes = [var for var in stage.axes if var is not clock.var]
        return compute(row, axes, body, stage.reducer, over, stage.span)

    def _inside(self, read: Load, step: Index) -> Term:
        """What a read in the loop becomes."""
        ring, tensor = self.ring, read.tensor
        if tensor not in ring.states:
            if read.subscripts[:1] != (step,) or tensor.shape[0] != self.length:
                return read
            return load(
                self.slices.setdefault(tensor, _without_axis(tensor, 0)), read.subscripts[1:]
            )
        age, extent = ring.age(read, step), self.clocks[tensor].var.extent
        value = load(self._aged(tensor, age) if age else self.rows[tensor], ring.within_row(read))
        if extent == self.length:  # what lies outside is then the zeros that a carry starts with
            return value
        return masked(in_range(read.subscripts[ring.time_axis(tensor)], extent), value)

    def _aged(self, state: Tensor, age: int) -> Tensor:
        carries = self.history[state]
        carries += [replace(self.rows[state]) for _ in range(age - len(carries))]
        return carries[age - 1]


def _without_axis(tensor: Tensor, axis: int) -> Tensor:
    return replace(tensor, shape=(*tensor.shape[:axis], *tensor.shape[axis + 1 :]))


def _margins(step: Graph, var: Var) -> tuple[int, int]:
    """How many steps at each end have some test of the time come out otherwise than the rest."""
    first = last = 0
    for term in postorder(stage.body for stage in step.stages):
        if isinstance(term, NonNegative) and (slope := term.index.slope(var)) in (1, -1):
            turn = var - term.index if slope == 1 else term.index + var + 1
            before, after = size_of(turn), size_of(var.extent - turn)
            if isinstance(before, int) and before <= MOST_CARRIES:
                first = max(first, before)
            elif isinstance(after, int) and after <= MOST_CARRIES:
                last = max(last, after)
    return first, last
