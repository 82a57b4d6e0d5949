"""Rewrites the reductions over segments that bounds alone would leave slow.

A sum that would search all segments for each entry, as the gradient of a sparse product does, goes
through the entries of each segment instead:

    g[e] = sum(c[r] for r if start[r] <= e < start[r + 1])
    ->  g[e] += c[r] for r, e if start[r] <= e < start[r + 1]

A search for one entry, as the check of a subscript is, first asks whether there is any at all. That
takes one plain loop, and not a short one for each segment.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gradloom.compiler.ir.dtypes import I32
from gradloom.compiler.ir.expr import (
    Tensor,
    all_of,
    apply,
    conjuncts,
    const,
    convert,
    load,
    loads_in,
    select,
)
from gradloom.compiler.ir.graph import Graph, Stage, compute, identity
from gradloom.compiler.ir.traversal import in_cycles


def follow_segments(graph: Graph) -> Graph:
    if not any(bounded.looked_up_by for stage in graph.stages for bounded in stage.ranges):
        return graph
    cyclic = in_cycles(graph.stages)
    return graph.with_nodes(
        new for stage in graph.stages for new in ([stage] if stage in cyclic else _followed(stage))
    )


def _followed(stage: Stage) -> Iterator[Stage]:
    for bounded in stage.ranges:
        if not bounded.is_narrow or bounded.looked_up_by.isdisjoint(stage.over):
            continue
        if bounded.var in stage.axes and stage.reducer == "add":
            stage = replace(stage, over=(*stage.over, bounded.var))
        elif not stage.subscripts:
            condition, value = stage.filtered_body
            tests = [
                t for t in conjuncts(condition) if t.variables == {bounded.var} and loads_in(t)
            ]
            if tests:
                count = Tensor(f"{stage.tensor.name}.any", (), I32)
                passes = convert(all_of(tests), I32)
                yield compute(count, (), passes, "max", [bounded.var], stage.span)
                condition = all_of([condition, apply("lt", const(0, I32), load(count, ()))])
                nothing = identity(str(stage.reducer), value.dtype)
                stage = replace(stage, body=select(condition, value, nothing))
    yield stage
