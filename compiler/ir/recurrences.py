"""Finds the axes along which cycles of stages step, which makes them scans.

A scan needs an axis that runs through the whole cycle, and along which no round of the cycle gets
ahead of itself. What then still forms a cycle within one step becomes an inner scan.

A read is at a constant distance, as `h[t - 1]` is, or provably not ahead, as `x[j] if j < i` is.
Where its guard fails, such a read may meet memory that no step has written. A select discards that.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import NamedTuple

from gradloom.compiler.ir.expr import TRUE, Load, Tensor, all_of, apply, inside, non_negative
from gradloom.compiler.ir.graph import Clock, Scan, Stage, stages_of
from gradloom.compiler.ir.index import Index, Var, literal
from gradloom.compiler.ir.proofs import guards_of, is_impossible
from gradloom.compiler.ir.terms import Term
from gradloom.compiler.ir.traversal import components, producers
from gradloom.dsl.diagnostics import SourceError
from gradloom.dsl.lazy import lazy

_MOST_TRIALS = 32  # choices of a time axis for each stage, once the heaviest has its own

Choices = Mapping[Stage, Sequence[Var]]  # of a time axis


@dataclass(frozen=True, eq=False)
class Edge:
    source: Stage
    reader: Stage
    read: Load
    known: Term = TRUE  # in an inner scan: that it reads the step at hand of the outer ones

    def distance(self, source_axis: Var, reader_axis: Var) -> Index:
        return self.read.subscripts[self.source.subscripts.index(source_axis)] - reader_axis

    @lazy
    def guards(self) -> list[Term]:
        """One of them holds wherever the value that is read counts."""
        read, reader = self.read, self.reader
        always = [self.known, inside(read.subscripts, read.tensor.shape)]
        found = guards_of(read, [reader.body, *reader.subscripts, reader.needed])
        return [all_of([guard, *always]) for guard in found]


class _Timing(NamedTuple):
    """One way to step through a cycle, if no round of it gets ahead of itself."""

    axes: Mapping[Stage, Var]
    sign: int
    leads: Mapping[Edge, int]  # how many steps ahead each reads, at most


class _NoRecurrence(Exception):
    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages = stages


def in_scans(stages: Sequence[Stage]) -> list[Stage | Scan]:
    """Each after those that it reads, and each cycle as one scan."""
    try:
        return list(_in_order(stages, edges_among(stages), {s: s.axes for s in stages}))
    except _NoRecurrence as failure:
        culprit = next(stage for stage in reversed(failure.stages) if stage.span)
    assert culprit.span
    raise SourceError(
        culprit.span,
        f"`{culprit.tensor.name}` depends on itself, but not as a recurrence",
        "Every cycle must step in one direction along an axis, and read only what is provably "
        "earlier: by its subscript, as `h[t - 1]` is, or by a condition on indices, as "
        "`x[j] if j < i` is.",
    )


def time_axes(nodes: Sequence[Stage | Scan]) -> dict[Tensor, dict[Load, list[int]]]:
    """For each tensor in a scan, the axes of each of its loads that a scan around both steps."""
    found: dict[Tensor, dict[Load, list[int]]] = {}
    for scan in (node for node in nodes if isinstance(node, Scan)):
        inner, stages = time_axes(scan.steps), list(stages_of([scan]))
        found |= {stage.tensor: inner.get(stage.tensor, {}) for stage in stages}
        for edge in edges_among(stages):
            axis = edge.source.subscripts.index(scan.clocks[edge.source.tensor].var)
            found[edge.reader.tensor].setdefault(edge.read, []).insert(0, axis)
    return found


def edges_among(stages: Sequence[Stage]) -> list[Edge]:
    producer = producers(stages)
    return [
        Edge(producer[read.tensor], stage, read)
        for stage in stages
        for read in stage.loads
        if read.tensor in producer
    ]


def _in_order(
    stages: Sequence[Stage], edges: Sequence[Edge], choices: Choices
) -> Iterator[Stage | Scan]:
    incoming: defaultdict[Stage, list[Edge]] = defaultdict(list)
    for edge in edges:
        incoming[edge.reader].append(edge)
    for group in components(stages, lambda stage: [edge.source for edge in incoming[stage]]):
        members = set(group)
        inner = [edge for stage in group for edge in incoming[stage] if edge.source in members]
        yield _scan(group, inner, {s: choices[s] for s in group}) if inner else group[0]


def _scan(stages: Sequence[Stage], edges: Sequence[Edge], choices: Choices) -> Scan:
    """Constant distances come first, as they need no proof."""

    def first(timings: Iterator[_Timing]) -> Scan | None:
        return next(filter(None, (_timed(timing, edges, choices) for timing in timings)), None)

    if scan := first(_constant_timings(stages[0], edges, choices)):
        return scan
    start, lead = max(stages, key=lambda stage: stage.iterations), cache(_lead)
    moving = {stage: [var for var in axes if var.extent != 1] for stage, axes in choices.items()}
    scans = [
        first(islice(_proven_timings(edges, moving | {start: [axis]}, sign, lead), _MOST_TRIALS))
        for axis in moving[start]
        for sign in (1, -1)
    ]
    if not any(scans):
        raise _NoRecurrence(stages)
    return min(filter(None, scans), key=_serial_work)


def _timed(timing: _Timing, edges: Sequence[Edge], choices: Choices) -> Scan | None:
    (axes, sign, leads), stages = timing, list(choices)
    if (delays := _delays(stages, leads)) is None:
        return None
    same_step = []
    for edge in edges:
        if delays[edge.reader] == delays[edge.source] + leads[edge]:
            distance = edge.distance(axes[edge.source], axes[edge.reader])
            is_now = apply("eq", distance * sign, literal(leads[edge]))
            same_step.append(replace(edge, known=all_of([edge.known, is_now])))
    if len(same_step) == len(edges):
        return None
    left = {s: [var for var in choices[s] if var is not axes[s]] for s in stages}
    try:
        steps = tuple(_in_order(stages, same_step, left))
    except _NoRecurrence:
        return None
    least = min(sign * delay for delay in delays.values())
    clocks = {s.tensor: Clock(axes[s], sign * delays[s] - least) for s in stages}
    return Scan(steps, clocks, backwards=sign < 0)


def _serial_work(node: Stage | Scan, depth: int = 0) -> int:
    """Each scan around a stage takes an axis from its vectors and its register tile."""
    if isinstance(node, Stage):
        return node.iterations * depth
    return sum(_serial_work(step, depth + 1) for step in node.steps)


def _constant_timings(start: Stage, edges: Sequence[Edge], choices: Choices) -> Iterator[_Timing]:
    for axis in choices[start]:
        axes, steps = follow_axis(start, axis, edges) or ({}, {})
        if axes and all(var in choices[stage] for stage, var in axes.items()):
            for sign in (1, -1):
                yield _Timing(axes, sign, {edge: sign * step for edge, step in steps.items()})


def _proven_timings(
    edges: Sequence[Edge],
    choices: Choices,
    sign: int,
    lead: Callable[[Edge, Var, Var, int], int | None],
) -> Iterator[_Timing]:
    """Strikes out the axes that suit no axis of a neighbour, and tries each of those left."""
    narrowed, before = dict(choices), None
    while narrowed != before:
        before = dict(narrowed)
        for edge in edges:
            pairs = [
                (theirs, own)
                for own in narrowed[edge.reader]
                for theirs in ([own] if edge.source is edge.reader else narrowed[edge.source])
                if lead(edge, theirs, own, sign) is not None
            ]
            if not pairs:
                return
            for stage, kept in zip((edge.source, edge.reader), zip(*pairs)):
                narrowed[stage] = [var for var in narrowed[stage] if var in kept]
    if undecided := next((stage for stage, axes in narrowed.items() if len(axes) > 1), None):
        for axis in narrowed[undecided]:
            yield from _proven_timings(edges, narrowed | {undecided: [axis]}, sign, lead)
        return
    axes = {stage: axis for stage, (axis,) in narrowed.items()}
    yield _Timing(
        axes, sign, {e: lead(e, axes[e.source], axes[e.reader], sign) or 0 for e in edges}
    )


def _lead(edge: Edge, source_axis: Var, reader_axis: Var, sign: int) -> int | None:
    """How far ahead it reads at most. A distance that varies must never be ahead."""
    ahead = edge.distance(source_axis, reader_axis) * sign
    if ahead.low == ahead.high:
        return ahead.low

    def never_reaches(distance: int) -> bool:
        reaches = non_negative(ahead - distance)
        return all(is_impossible(all_of([guard, reaches])) for guard in edge.guards)

    if not never_reaches(1):
        return None
    return -1 if never_reaches(0) else 0


def follow_axis(
    start: Stage, axis: Var, edges: Sequence[Edge]
) -> tuple[dict[Stage, Var], dict[Edge, int]] | None:
    """The same axis in each stage that `start` leads to, and how far ahead each edge reads."""
    outgoing: defaultdict[Stage, list[Edge]] = defaultdict(list)
    for edge in edges:
        outgoing[edge.source].append(edge)
    variables, steps, pending = {start: axis}, {}, [start]
    while pending:
        source = pending.pop()
        for edge in outgoing[source]:
            subscript = edge.read.subscripts[source.subscripts.index(variables[source])]
            var = subscript - subscript.offset
            if not isinstance(var, Var) or var not in edge.reader.axes:
                return None
            if edge.reader not in variables:
                pending.append(edge.reader)
            if variables.setdefault(edge.reader, var) is not var:
                return None
            steps[edge] = subscript.offset
    return variables, steps


def _delays(stages: Sequence[Stage], leads: Mapping[Edge, int]) -> dict[Stage, int] | None:
    """How long each stage must lag so that it never reads ahead: longest paths, if they exist."""
    delays = dict.fromkeys(stages, 0)
    for _ in range(len(stages) + 1):
        before = dict(delays)
        for edge, lead in leads.items():
            delays[edge.reader] = max(delays[edge.reader], delays[edge.source] + lead)
        if delays == before:
            return delays
    return None
