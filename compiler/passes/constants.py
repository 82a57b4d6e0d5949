"""Finds the work that depends on constants alone, or on a loop's invariants, to be done once.

s[c] = gain[c] * rsqrt(variance[c])       s is a constant, if gain and variance are
y[b, c] = x[b, c] * s[c]
"""

from __future__ import annotations

from collections.abc import Collection

from gradloom.compiler.ir.cost import arithmetic_cost
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.graph import Graph, Stage

_MOST_GROWTH = 4


def foldable_tensors(
    graph: Graph, known: Collection[Tensor], may_vary: bool = False
) -> list[Tensor]:
    """Those that the rest of a pruned graph reads. Only a sum may outgrow what it is made from."""
    budgets = {tensor: tensor.size for tensor in known}
    worked: set[Tensor] = set()  # unlike a view, these take something to compute
    wanted = dict.fromkeys(graph.outputs)
    for stage in graph.nodes:
        if not isinstance(stage, Stage):
            wanted |= dict.fromkeys(stage.reads)
            continue
        is_known = all(tensor in budgets for tensor in stage.reads) and (may_vary or not stage.dims)
        budget = max((budgets.get(tensor, 0) for tensor in stage.reads), default=1)
        largest = max((tensor.size for tensor in stage.reads), default=1)
        if is_known and stage.tensor.size <= max(
            budget * (_MOST_GROWTH if stage.reducer else 1), largest
        ):
            budgets[stage.tensor] = budget
            has_work = (
                stage.reducer or arithmetic_cost(stage.body) or worked.intersection(stage.reads)
            )
            if has_work and budget > 1:
                worked.add(stage.tensor)
        else:
            wanted |= dict.fromkeys(stage.reads)
    return [tensor for tensor in wanted if tensor in worked]
