"""Finds the axes along which cycles of stages step, which makes them scans.

A scan needs an axis that runs through the whole cycle, and along which no round of the cycle gets
ahead of itself. What then still forms a cycle within one step becomes an inner scan.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gradloom.compiler.ir.expr import Load, Tensor
from gradloom.compiler.ir.graph import Clock, Scan, Stage, stages_of
from gradloom.compiler.ir.index import Var
from gradloom.compiler.ir.traversal import components, producers
from gradloom.dsl.diagnostics import SourceError


@dataclass(frozen=True, eq=False)
class Edge:
    source: Stage
    reader: Stage
    read: Load


def in_scans(stages: Sequence[Stage]) -> list[Stage | Scan]:
    """Each after those that it reads, and each cycle as one scan."""
    return list(_in_order(stages, edges_among(stages)))


def time_axes(stages: Sequence[Stage]) -> dict[Tensor, int]:
    """The position of the axis that the outermost scan steps, for each tensor in a cycle."""
    return {
        stage.tensor: stage.subscripts.index(scan.clocks[stage.tensor].var)
        for scan in in_scans(stages)
        if isinstance(scan, Scan)
        for stage in stages_of([scan])
    }


def edges_among(stages: Sequence[Stage]) -> list[Edge]:
    producer = producers(stages)
    return [
        Edge(producer[read.tensor], stage, read)
        for stage in stages
        for read in stage.loads
        if read.tensor in producer
    ]


def _in_order(stages: Sequence[Stage], edges: Sequence[Edge]) -> Iterator[Stage | Scan]:
    incoming: defaultdict[Stage, list[Edge]] = defaultdict(list)
    for edge in edges:
        incoming[edge.reader].append(edge)
    for group in components(stages, lambda stage: [edge.source for edge in incoming[stage]]):
        members = set(group)
        inner = [edge for stage in group for edge in incoming[stage] if edge.source in members]
        yield _scan(group, inner) if inner else group[0]


def _scan(stages: Sequence[Stage], edges: Sequence[Edge]) -> Scan:
    for axis in stages[0].axes:
        if (followed := follow_axis(stages[0], axis, edges)) is None:
            continue
        variables, steps = followed
        for sign in (1, -1):
            if (
                delays := _delays(stages, {edge: sign * step for edge, step in steps.items()})
            ) is None:
                continue
            same_step = [e for e in edges if delays[e.reader] == delays[e.source] + sign * steps[e]]
            if len(same_step) < len(edges):
                least = min(sign * delay for delay in delays.values())
                clocks = {s.tensor: Clock(variables[s], sign * delays[s] - least) for s in stages}
                return Scan(tuple(_in_order(stages, same_step)), clocks, backwards=sign < 0)
    culprit = next(stage for stage in reversed(stages) if stage.span)
    assert culprit.span
    raise SourceError(
        culprit.span,
        f"`{culprit.tensor.name}` depends on itself, but not as a recurrence",
        "Every cycle must take a constant step in one direction along an axis, as `h[t - 1]` does.",
    )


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


def _delays(stages: Sequence[Stage], steps: dict[Edge, int]) -> dict[Stage, int] | None:
    """How long each stage must lag so that it never reads ahead: longest paths, if they exist."""
    delays = dict.fromkeys(stages, 0)
    for _ in range(len(stages) + 1):
        before = dict(delays)
        for edge, step in steps.items():
            delays[edge.reader] = max(delays[edge.reader], delays[edge.source] + step)
        if delays == before:
            return delays
    return None
