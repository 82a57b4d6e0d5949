"""The schedule of a graph: its kernels in order, and the loops of each stage."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import prod

from gradloom.compiler.ir.expr import Tensor, load
from gradloom.compiler.ir.graph import Graph, Scan, Stage, axes_for, compute
from gradloom.compiler.ir.index import Var
from gradloom.compiler.schedule.axes import clocks_of
from gradloom.compiler.schedule.fusion import Fuser, Group
from gradloom.compiler.schedule.layout import Layouts
from gradloom.compiler.schedule.registers import RegisterTiler
from gradloom.compiler.schedule.tile_cost import StageFacts
from gradloom.compiler.target import Target


@dataclass
class Schedule:
    graph: Graph
    target: Target
    groups: list[Group] = field(default_factory=list)
    layouts: Layouts = field(default_factory=Layouts)
    # A stage that reduces over several tasks leaves one partial result for each, along axis 0.
    partials: dict[Stage, Tensor] = field(default_factory=dict)


def schedule_graph(graph: Graph, target: Target) -> Schedule:
    schedule = Schedule(graph, target)
    nodes = [
        n for n in graph.nodes if isinstance(n, Stage | Scan) and any(t.size for t in n.writes)
    ]
    _add(schedule, nodes, graph.roots)
    return schedule


def _add(
    schedule: Schedule,
    nodes: Sequence[Stage | Scan],
    roots: Sequence[Tensor],
    is_combining: bool = False,
) -> None:
    fixed = set(roots)
    tilers: dict[Stage, RegisterTiler] = {}
    for node in nodes:
        tilers.update(
            _choose_lanes(schedule, node, flexible={t for t in node.writes if t not in fixed})
        )
    for group in Fuser(nodes, roots, tilers, schedule.layouts, schedule.target).run(
        not is_combining
    ):
        schedule.groups.append(group)
        if combiners := list(_split_reductions(schedule, group)):
            results = [stage.tensor for stage in combiners]
            _add(schedule, combiners, results, is_combining=True)


def _choose_lanes(
    schedule: Schedule, node: Stage | Scan, flexible: set[Tensor]
) -> Iterable[tuple[Stage, RegisterTiler]]:
    """Lays each intermediate out to suit its stage's lanes, before its readers choose theirs."""
    for stage, clocks in clocks_of(node):
        tiler = RegisterTiler(
            StageFacts(stage, schedule.target, schedule.layouts, set(flexible), clocks)
        )
        if stage.tensor in flexible and tiler.lane_loop and not tiler.lane_loop.is_reduction:
            schedule.layouts.put_last(
                stage.tensor, [*map(stage.subscripts.index, tiler.lane_loop.members)]
            )
        flexible.discard(stage.tensor)
        yield stage, tiler


def _split_reductions(schedule: Schedule, group: Group) -> Iterable[Stage]:
    """Yields the stages that combine partial results, always in the order of the tasks."""
    for stage in group.stages:
        chunks = zip(group.axes, group.tiling.chunks)
        count = prod(n for axis, n in chunks if axis[stage] in stage.over)
        if count > 1:
            tensor, axes = stage.tensor, axes_for(stage.tensor.shape)
            partial = Tensor(f"{tensor.name}.partial", (count, *tensor.shape), tensor.dtype)
            schedule.partials[stage] = partial
            schedule.layouts.put_last(partial, [1 + a for a in schedule.layouts.order(tensor)])
            chunk = Var("chunk", count)
            yield compute(
                tensor, axes, load(partial, [chunk, *axes]), stage.reducer, [chunk], stage.span
            )
