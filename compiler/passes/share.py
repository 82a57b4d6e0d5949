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
    first: dict[Hashable, Tensor] = {}
    twins: dict[Tensor, Tensor] = {}
    kept = []
    for stage in graph.stages:
        stage = stage.reading(twins)
        original = first.setdefault(_fingerprint(stage), stage.tensor)
        if original is stage.tensor or stage.tensor in early:
            kept.append(stage)
        else:
            twins[stage.tensor] = original
    return graph.with_nodes(kept).with_roots(twins)


def _fingerprint(stage: Stage) -> Hashable:
    numbered = {var: Var(str(number), var.extent) for number, var in enumerate(stage.variables)}
    terms = [substitute(term, numbered) for term in (stage.body, *stage.subscripts)]
    return stage.tensor.shape, stage.reducer, *numbered.values(), *terms
