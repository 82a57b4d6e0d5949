"""Drops the barriers that kept a checkpoint's second run from being shared with its first.

h2[i] = tanh(barrier(x[i]))    ->    h2[i] = tanh(x[i])
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gradloom.compiler.ir.expr import Apply
from gradloom.compiler.ir.graph import Graph, Stage
from gradloom.compiler.ir.terms import Term, postorder, rewrite


def drop_barriers(graph: Graph) -> Graph:
    if not any(map(_is_barrier, postorder(t for stage in graph.stages for t in _terms(stage)))):
        return graph
    return graph.with_nodes(map(_without_barriers, graph.stages))


def _without_barriers(stage: Stage) -> Stage:
    def visit(root: Term) -> Any:
        return rewrite(root, lambda term: term.children[0] if _is_barrier(term) else term)

    body, *subscripts = map(visit, _terms(stage))
    return replace(stage, subscripts=tuple(subscripts), body=body)


def _terms(stage: Stage) -> tuple[Term, ...]:
    return stage.body, *stage.subscripts


def _is_barrier(term: Term) -> bool:
    return isinstance(term, Apply) and term.op == "barrier"
