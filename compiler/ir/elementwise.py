"""Tells whether some nodes treat each position alike, and apart from all others."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from gradloom.compiler.ir.expr import Load, Tensor, loads_in
from gradloom.compiler.ir.graph import Node, stages_of
from gradloom.compiler.ir.index import Var, literal, typical
from gradloom.compiler.ir.terms import Term, postorder, rewrite


def are_elementwise(nodes: Iterable[Node]) -> bool:
    """Whether each element that the nodes define depends on the same position alone."""
    return all(
        stage.is_elementwise and stays_in_place(stage.body, stage.axes)
        for stage in stages_of(nodes)
    )


def formulas(nodes: Iterable[Node], inputs: Mapping[Tensor, Term]) -> dict[Tensor, Term]:
    """What elementwise nodes compute at any one position, given the inputs there."""
    values = dict(inputs)

    def expand(term: Term) -> Term:
        return values.get(term.tensor, term) if isinstance(term, Load) else term

    for stage in stages_of(nodes):
        values[stage.tensor] = rewrite(stage.body, expand)
    return values


def stays_in_place(body: Term, axes: Sequence[Var]) -> bool:
    outside_loads = postorder([body], lambda term: not isinstance(term, Load))
    if any(isinstance(term, Var) for term in outside_loads):
        return False
    return all(_is_aligned(read, axes) for read in loads_in(body))


def _is_aligned(read: Load, axes: Sequence[Var]) -> bool:
    """As broadcasting aligns axes: from the right."""
    entries = zip(read.subscripts[::-1], read.tensor.shape[::-1], axes[::-1])
    return len(read.subscripts) <= len(axes) and all(
        subscript is (axis if typical(extent) > 1 else literal(0))
        for subscript, extent, axis in entries
    )
