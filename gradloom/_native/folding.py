"""Computes, once, the part of a graph that depends only on the arrays that it closes over."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gradloom._native.calls import run_graph
from gradloom._native.code_cache import digest
from gradloom._values.constants import Constant, derived, identity
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.fingerprint import Fingerprint
from gradloom.compiler.ir.graph import Graph, Stage
from gradloom.compiler.ir.traversal import needed_by
from gradloom.compiler.passes.constants import foldable_tensors
from gradloom.compiler.passes.invariants import hoist_invariants
from gradloom.compiler.passes.narrow_storage import store_narrow
from gradloom.compiler.passes.prune import prune


class Folding(NamedTuple):
    graph: Graph
    recipes: dict[Tensor, str]  # of the tensors to compute

    @classmethod
    def of(cls, graph: Graph) -> Folding:
        if not graph.constants:
            return cls(graph, {})
        graph = hoist_invariants(store_narrow(graph))
        tensors = foldable_tensors(graph, graph.constants)
        return cls(graph, _recipes(graph, tensors) if tensors else {})

    def maker(self, places: Sequence[int] | None = None) -> Graph:
        """Computes them from the constants: all, or those at some places."""
        tensors = list(self.recipes)
        outputs = tensors if places is None else [tensors[place] for place in places]
        return prune(Graph((), self.graph.nodes, tuple(outputs), self.graph.constants))

    def rest(self, values: Sequence[Constant]) -> Graph:
        """Takes them as constants."""
        graph, folded = self.graph, dict(zip(self.recipes, values, strict=True))
        if not folded:
            return graph
        nodes = tuple(node for node in graph.nodes if node.writes[0] not in folded)
        return prune(replace(graph, nodes=nodes, constants={**graph.constants, **folded}))


def fold_constants(graph: Graph) -> Graph:
    """It runs before the cache is asked, so the passes never see a constant's values."""
    folding = Folding.of(graph)
    recipes = list(folding.recipes.values())
    return folding.rest(derived(recipes, lambda places: run_graph(folding.maker(places), [])))


def _recipes(graph: Graph, tensors: Sequence[Tensor]) -> dict[Tensor, str]:
    """Equal for tensors that are made alike from equal constants, as those of other shapes are."""
    needed = needed_by(graph.nodes, tensors)
    recipes = {t: identity(array) for t, array in graph.constants.items() if t in needed}
    for stage in graph.nodes:
        if isinstance(stage, Stage) and stage.tensor in needed:
            parts = Fingerprint().stage(stage), [recipes[tensor] for tensor in stage.reads]
            recipes[stage.tensor] = digest(parts)
    return {tensor: str(recipes[tensor]) for tensor in tensors}
