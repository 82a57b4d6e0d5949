"""Computes, once, the part of a graph that depends only on the arrays that it closes over."""

from __future__ import annotations

from dataclasses import replace

from gradloom._native.calls import run_graph
from gradloom.compiler.ir.graph import Graph
from gradloom.compiler.passes.constants import foldable_tensors
from gradloom.compiler.passes.prune import prune


def fold_constants(graph: Graph) -> Graph:
    """It runs before the cache is asked, so the passes never see a constant's values."""
    if not graph.constants or not (tensors := foldable_tensors(graph := prune(graph))):
        return graph
    values = dict(
        zip(tensors, run_graph(Graph((), graph.nodes, tuple(tensors), graph.constants), []))
    )
    rest = graph.with_nodes(stage for stage in graph.stages if stage.tensor not in values)
    return prune(replace(rest, constants={**graph.constants, **values}))
