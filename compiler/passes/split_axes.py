"""Splits loops until the `//` and `%` that reshapes leave behind are gone.

    y[k in 12] = x[k // 4, k % 4] * w[k % 4]    ->    y[k in 3, k' in 4] = x[k, k'] * w[k']

The tensor takes the finer shape, so its readers are split in turn. That would ruin the loops of a
window that slides along the axis, so an upsampling before one keeps its `//`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from math import gcd

from gradloom.compiler.ir.expr import Load, Tensor, load
from gradloom.compiler.ir.graph import Graph, Node, Scan, Stage, fresh_var
from gradloom.compiler.ir.index import Division, Remainder, Size, Var, size_of, typical
from gradloom.compiler.ir.shapes import unflatten
from gradloom.compiler.ir.sizes import DivisionBySize, RemainderBySize, divided
from gradloom.compiler.ir.terms import Term, postorder, substitute


def split_axes(graph: Graph) -> Graph:
    # The finer tensor, and the extents that each axis of the old one has become.
    finer: dict[Tensor, tuple[Tensor, list[list[Size]]]] = {}

    def redirect(read: Load) -> Term:
        if read.tensor not in finer:
            return read
        tensor, parts = finer[read.tensor]
        return load(
            tensor, [d for s, part in zip(read.subscripts, parts) for d in unflatten(s, part)]
        )

    windowed = _windowed_axes(graph)
    nodes: list[Node] = []
    for node in graph.nodes:
        assert isinstance(node, Stage | Scan)
        if not finer.keys().isdisjoint(node.reads):
            node = node.with_loads(redirect)
        if isinstance(node, Stage) and not node.is_scatter:
            old = node.tensor
            node, parts = _split_stage(node, {node.axes[axis] for axis in windowed[old]})
            if node.tensor is not old:
                finer[old] = node.tensor, parts
        nodes.append(node)
    return graph.with_nodes(nodes).with_roots({old: new for old, (new, _) in finer.items()})


def _windowed_axes(graph: Graph) -> defaultdict[Tensor, set[int]]:
    """Those that a window slides along, in the tensor itself or in one made from it."""
    found: defaultdict[Tensor, set[int]] = defaultdict(set)
    for stage in reversed(graph.stages):
        own = {stage.subscripts[axis] for axis in found[stage.tensor]}
        for read in stage.loads:
            for axis, subscript in enumerate(read.subscripts):
                used = subscript.variables
                slides = not used.isdisjoint(stage.over) and not used.isdisjoint(stage.axes)
                if slides or not used.isdisjoint(own):
                    found[read.tensor].add(axis)
    return found


def _split_stage(stage: Stage, windowed: set[Var]) -> tuple[Stage, list[list[Size]]]:
    # A copy that uses both digits of an axis is a reshape, whose own loops need the split.
    divisions = _divisions(stage.body) if windowed and stage.is_elementwise else ()
    whole = windowed.difference(
        *(d.variables for d in divisions if isinstance(d, Remainder | RemainderBySize))
    )
    body, digits = stage.body, [[var] for var in stage.variables]
    while found := next(_splits(body, [var for part in digits for var in part], whole), None):
        var, outer, inner, body = found
        (part,) = (part for part in digits if var in part)
        part[part.index(var) : part.index(var) + 1] = outer, inner
    if body is stage.body:
        return stage, []
    rank = len(stage.axes)
    axes, over = (
        tuple(v for part in parts for v in part) for parts in (digits[:rank], digits[rank:])
    )
    tensor = stage.tensor
    if len(axes) > rank:
        tensor = Tensor(tensor.name, tuple(var.extent for var in axes), tensor.dtype)
    extents = [[var.extent for var in part] for part in digits[:rank]]
    return Stage(tensor, axes, body, stage.reducer, over, stage.span), extents


def _splits(
    body: Term, variables: list[Var], kept: set[Var]
) -> Iterator[tuple[Var, Var, Var, Term]]:
    """The splits that leave fewer divisions."""
    divisions = _divisions(body)
    for division in divisions:
        for var, factor in division.dividend.terms:
            divisor = division.divisor
            period = divisor // gcd(factor, divisor) if isinstance(divisor, int) else divisor
            if var in kept or not isinstance(var, Var) or not 1 < typical(period) < var.typical:
                continue
            count, rest = map(size_of, divided(var.extent, period))
            if rest == 0:
                outer, inner = Var(var.name, count), fresh_var(var.name, period, variables)
                split = substitute(body, {var: outer * period + inner})
                if len(_divisions(split)) < len(divisions):
                    yield var, outer, inner, split


def _divisions(body: Term) -> list[Division | DivisionBySize]:
    return [term for term in postorder([body]) if isinstance(term, Division | DivisionBySize)]
