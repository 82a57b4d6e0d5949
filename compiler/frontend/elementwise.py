"""Tells whether some nodes treat each position alike, and apart from all others.

Only then can an op be called on elements, or a conditional mask what it is given by position.
"""

from __future__ import annotations

from collections.abc import Sequence

from gradloom.compiler.frontend.values import Array, Value, arrays_in, broadcast_axes
from gradloom.compiler.ir.expr import Load, Tensor, load, loads_in
from gradloom.compiler.ir.graph import Node, stages_of
from gradloom.compiler.ir.index import Var, literal
from gradloom.compiler.ir.terms import Term, postorder, rewrite
from gradloom.compiler.ir.traversal import needed_by


def are_elementwise(nodes: Sequence[Node]) -> bool:
    """Whether each element that the nodes define depends on the same position alone."""
    return all(
        stage.is_elementwise and _stays_in_place(stage.body, stage.axes)
        for stage in stages_of(nodes)
    )


def mixes_positions(nodes: Sequence[Node], value: Value) -> bool:
    """Whether a value, or any of these nodes that it needs, is not elementwise."""
    in_place = all(_stays_in_place(a.term, broadcast_axes(a.shape)) for a in arrays_in(value))
    return not in_place or not are_elementwise(nodes_behind(nodes, value))


def nodes_behind(nodes: Sequence[Node], value: Value) -> list[Node]:
    needed = needed_by(nodes, [read.tensor for a in arrays_in(value) for read in loads_in(a.term)])
    return [node for node in nodes if any(tensor in needed for tensor in node.writes)]


def formulas(
    nodes: Sequence[Node], inputs: Sequence[Array], outputs: Sequence[Array], scalars: list[Tensor]
) -> list[Term]:
    """What elementwise nodes compute at any one position, with a scalar for each input."""
    values = {array.stored: load(scalar, ()) for array, scalar in zip(inputs, scalars)}

    def expand(term: Term) -> Term:
        return values.get(term.tensor, term) if isinstance(term, Load) else term

    for stage in stages_of(nodes):
        values[stage.tensor] = rewrite(stage.body, expand)
    return [rewrite(array.term, expand) for array in outputs]


def _stays_in_place(body: Term, axes: Sequence[Var]) -> bool:
    outside_loads = postorder([body], lambda term: not isinstance(term, Load))
    if any(isinstance(term, Var) for term in outside_loads):
        return False
    return all(_is_aligned(read, axes) for read in loads_in(body))


def _is_aligned(read: Load, axes: Sequence[Var]) -> bool:
    """As broadcasting aligns axes: from the right."""
    entries = zip(read.subscripts[::-1], read.tensor.shape[::-1], axes[::-1])
    return len(read.subscripts) <= len(axes) and all(
        subscript is (axis if extent > 1 else literal(0)) for subscript, extent, axis in entries
    )
