"""Drops the barriers that kept a checkpoint's second run from being shared with its first.

h2[i] = tanh(barrier(x[i]))    ->    h2[i] = tanh(x[i])
"""

from __future__ import annotations

from gradloom.compiler.ir.expr import Apply
from gradloom.compiler.ir.graph import Graph
from gradloom.compiler.ir.terms import Term, postorder


def drop_barriers(graph: Graph) -> Graph:
    terms = postorder(term for stage in graph.stages for term in (stage.body, *stage.subscripts))
    if all(_unbarred(term) is term for term in terms):
        return graph
    return graph.with_nodes(stage.with_terms(_unbarred) for stage in graph.stages)


def _unbarred(term: Term) -> Term:
    return term.children[0] if isinstance(term, Apply) and term.op == "barrier" else term
