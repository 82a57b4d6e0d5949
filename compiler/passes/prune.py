"""Inlines calls, and drops the stages that no output needs. Puts each after those it reads."""

from __future__ import annotations

from dataclasses import replace

from gradloom.compiler.ir.graph import Graph
from gradloom.compiler.ir.traversal import dependency_order, needed_by, read_early


def prune(graph: Graph) -> Graph:
    stages = graph.stages
    needed = needed_by(stages, graph.roots)
    live = [stage for stage in stages if stage.tensor in needed]
    if read_early(live):  # otherwise they are in order already
        live = [stage for component in dependency_order(live) for stage in component]
    constants = {tensor: array for tensor, array in graph.constants.items() if tensor in needed}
    return replace(graph, nodes=tuple(live), constants=constants)
