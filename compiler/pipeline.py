"""Every step from a graph to LLVM IR, in order.

store_narrow
hoist_invariants
in each body, and around them:      SIMPLIFYING_PASSES, make_rings, SHAPING_PASSES
    and once its controls are back: reading_before_updates, copy_pivots
recompute_stretches
split_sliced_tensors
the scheduler, lowering to loops, and code generation
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from numpy.typing import NDArray

from gradloom.compiler.codegen.module import emit_module
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.graph import Graph, has_controls
from gradloom.compiler.loops.ir import Program
from gradloom.compiler.loops.lowering import lower_schedule
from gradloom.compiler.passes.barriers import drop_barriers
from gradloom.compiler.passes.colliding_scatters import widen_colliding_scatters
from gradloom.compiler.passes.controls import around_controls
from gradloom.compiler.passes.inline import inline_cheap_stages, inline_views
from gradloom.compiler.passes.invariants import hoist_invariants
from gradloom.compiler.passes.masks import filter_masked_terms
from gradloom.compiler.passes.narrow_storage import store_narrow
from gradloom.compiler.passes.needs import mark_needed_parts
from gradloom.compiler.passes.outputs import elide_output_copies, separate_outputs
from gradloom.compiler.passes.prune import prune
from gradloom.compiler.passes.recompute import recompute_for_late_readers
from gradloom.compiler.passes.scans import gather_scans
from gradloom.compiler.passes.seams import cut_at_seams
from gradloom.compiler.passes.segments import follow_segments
from gradloom.compiler.passes.share import share_equal_stages
from gradloom.compiler.passes.slices import split_sliced_tensors
from gradloom.compiler.passes.split_axes import split_axes
from gradloom.compiler.passes.stretches import recompute_stretches
from gradloom.compiler.passes.wraps import unwrap_periodic_loads
from gradloom.compiler.schedule.panels import pack
from gradloom.compiler.schedule.plans import Plans
from gradloom.compiler.schedule.rings import make_rings
from gradloom.compiler.schedule.schedule import Schedule
from gradloom.compiler.schedule.scheduler import Scheduler
from gradloom.compiler.target import Target
from gradloom.dsl.lazy import lazy

# These decide what is stored. They inline calls, so the rules are gone from here on.
SIMPLIFYING_PASSES = (
    prune,
    inline_views,
    share_equal_stages,
    prune,
    inline_cheap_stages,
    share_equal_stages,
    prune,
    inline_cheap_stages,  # again: stages that have merged now read their operands once
    prune,
)

# These shape it for the scheduler.
SHAPING_PASSES = (
    drop_barriers,
    widen_colliding_scatters,
    recompute_for_late_readers,
    prune,
    inline_cheap_stages,
    filter_masked_terms,
    follow_segments,
    elide_output_copies,
    separate_outputs,
    prune,
    gather_scans,
    split_axes,
    unwrap_periodic_loads,
    mark_needed_parts,
    cut_at_seams,
)


def run_passes(graph: Graph, passes: Iterable[Callable[[Graph], Graph]]) -> Graph:
    """They know only stages and calls: see `around_controls`."""
    assert not has_controls(graph)
    for graph_pass in passes:
        graph = graph_pass(graph)
    return graph


def simplify(graph: Graph) -> Graph:
    """As far as leaves a graph that can be compiled or transformed again."""
    return hoist_invariants(graph) if has_controls(graph) else run_passes(graph, SIMPLIFYING_PASSES)


def _optimised(graph: Graph) -> Graph:
    return around_controls(hoist_invariants(graph), _optimised_stages)


def _optimised_stages(graph: Graph) -> Graph:
    """Where a recurrence becomes a loop, what lies in it and around it starts over."""
    graph = make_rings(run_passes(graph, SIMPLIFYING_PASSES))
    return _optimised(graph) if has_controls(graph) else run_passes(graph, SHAPING_PASSES)


class Compilation:
    """The forms of one graph for one target, each made when it is first asked for."""

    def __init__(self, source: Graph, target: Target, plans: Plans | None = None) -> None:
        self.source, self.target, self.plans = source, target, plans or {}

    @lazy
    def graph(self) -> Graph:
        return split_sliced_tensors(recompute_stretches(_optimised(store_narrow(self.source))))

    @lazy
    def schedule(self) -> Schedule:
        return Scheduler(self.graph, self.target).schedule(self.plans)

    @lazy
    def constants(self) -> dict[Tensor, NDArray[Any]]:
        """As the program takes them, after its inputs."""
        packings = self.schedule.constants.items()
        return {
            tensor: pack(self.graph.constants[source], axis, words)
            for tensor, (source, axis, words) in packings
        }

    @lazy
    def program(self) -> Program:
        return lower_schedule(self.schedule)

    @lazy
    def llvm(self) -> str:
        return emit_module(self.program, self.target)
