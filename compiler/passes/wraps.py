"""Turns a periodic subscript into a choice between plain ones, which peeling then settles.

    x[(j + 1) % N]    ->    x[j + 1] if j + 1 < N else x[j + 1 - N]

Only the last subscript needs it. The remainder of any other is taken once for a row.
"""

from __future__ import annotations

from gradloom.compiler.ir.expr import Load, load, non_negative, select
from gradloom.compiler.ir.graph import Graph, Scan, Stage, stages_of
from gradloom.compiler.ir.index import Index, at_typical_sizes, index_of, typical
from gradloom.compiler.ir.sizes import at_most, ends, rotation
from gradloom.compiler.ir.terms import Term

_SHORTEST_PERIOD = 16  # in less, a loop has no interior


def unwrap_periodic_loads(graph: Graph) -> Graph:
    def visit(node: Stage | Scan) -> Stage | Scan:
        reads = (read for stage in stages_of([node]) for read in stage.loads)
        return node.with_loads(_unwrapped) if any(_unwrapped(r) is not r for r in reads) else node

    return graph.with_nodes(visit(n) if isinstance(n, Stage | Scan) else n for n in graph.nodes)


def _unwrapped(read: Load) -> Term:
    if not read.subscripts or read.subscripts[-1].is_opaque:
        return read
    *outer, last = read.subscripts
    if (found := rotation(last, last.variables)) is None:
        return read
    _, whole, period = found
    low, high = (at_typical_sizes(index_of(end)).low for end in ends(whole))
    if typical(period) < _SHORTEST_PERIOD or high - low >= 2 * typical(period):
        return read
    position = whole - period * ((low + high) // 2 // typical(period))

    def at(subscript: Index) -> Term:
        return load(read.tensor, [*outer, subscript])

    # A size that varies may be so small that the subscript wraps more than once.
    before = at(position + period) if at_most(-period, position) else read
    after = at(position - period) if at_most(position, 2 * period - 1) else read
    onward = select(non_negative(period - 1 - position), at(position), after)
    return select(non_negative(position), onward, before)
