"""Computes equal stages once.

a[i] = exp(x[i])                a[i] = exp(x[i])
b[j] = exp(x[j])          ->    y[i] = a[i] + a[i]
y[i] = a[i] + b[i]
"""

from __future__ import annotations

from collections.abc import Hashable

from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.graph import Graph, Stage
from gradloom.compiler.ir.index import Var
from gradloom.compiler.ir.terms import substitute
from gradloom.compiler.ir.traversal import read_early


def share_equal_stages(graph: Graph) -> Graph:
    early = read_early(graph.nodes)
    originals = _Originals()
    twins: dict[Tensor, Tensor] = {}
    kept: dict[Tensor, Stage] = {}
    for stage in graph.stages:
        stage = stage.reading(twins)
        original = originals.find_or_add(stage)
        if original is stage.tensor or stage.tensor in early:
            kept[stage.tensor] = stage
        else:
            twins[stage.tensor] = original
            kept[original] = kept[original].absorbing([stage])
    return graph.with_nodes(kept.values()).with_roots(twins)


class _Originals:
    """Takes fingerprints only of stages whose outline recurs, as few do."""

    def __init__(self) -> None:
        self._by_outline: dict[Hashable, Stage | None] = {}  # None once it has a fingerprint
        self._by_fingerprint: dict[Hashable, Tensor] = {}

    def find_or_add(self, stage: Stage) -> Tensor:
        """The tensor of the first stage that equals this one."""
        outline = stage.tensor.shape, stage.reducer, frozenset(stage.reads)
        first = self._by_outline.setdefault(outline, stage)
        if first is stage:
            return stage.tensor
        if first:
            self._by_fingerprint[_fingerprint(first)] = first.tensor
            self._by_outline[outline] = None
        return self._by_fingerprint.setdefault(_fingerprint(stage), stage.tensor)


def _fingerprint(stage: Stage) -> Hashable:
    numbered = {var: Var(str(number), var.extent) for number, var in enumerate(stage.variables)}
    terms = [substitute(term, numbered) for term in (stage.body, *stage.subscripts)]
    return stage.tensor.shape, stage.reducer, *numbered.values(), *terms
