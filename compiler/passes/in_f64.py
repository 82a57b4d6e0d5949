"""Runs a graph in f64 wherever it says a shorter float, which finite differences need.

y: f32[i] = f32(n[i]) * x[i]      ->      y: f64[i] = f64(n[i]) * x[i]
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gradloom.compiler.ir.dtypes import F32, F64
from gradloom.compiler.ir.expr import Apply, Const, Load, bit_cast, const, convert, load
from gradloom.compiler.ir.graph import Control, Graph, Stage, flattened
from gradloom.compiler.ir.terms import Term, postorder


def in_f64(graph: Graph) -> Graph:
    nodes = list(flattened(graph.nodes))
    tensors = [*graph.inputs, *graph.constants, *(t for node in nodes for t in node.writes)]
    wide = {t: replace(t, dtype=F64) if t.dtype.is_float else t for t in tensors}

    def widen_node(node: Stage | Control) -> Stage | Control:
        if isinstance(node, Stage):
            return widen_stage(node)
        return replace(node.reading(wide).writing(wide), bodies=tuple(map(in_f64, node.bodies)))

    def widen_stage(stage: Stage) -> Stage:
        new: dict[Term, Any] = {}
        for term in postorder([stage.body, *stage.subscripts]):
            match term:
                case Const(number) if term.dtype.is_float:
                    new[term] = const(number, F64)
                case Apply("cast", (operand,)) if term.dtype.is_float:
                    new[term] = convert(new[operand], F64)
                case Apply("bit_cast", (operand,)):  # the bits are those of the narrow type
                    value = bit_cast(convert(new[operand], operand.dtype))
                    new[term] = convert(value, F64) if term.dtype is F32 else value
                case Load(tensor, subscripts):
                    new[term] = load(wide[tensor], [new[s] for s in subscripts])
                case _:
                    new[term] = term.rebuild([new[child] for child in term.children])
        subscripts = tuple(new[subscript] for subscript in stage.subscripts)
        return replace(
            stage, tensor=wide[stage.tensor], subscripts=subscripts, body=new[stage.body]
        )

    return replace(
        graph.with_nodes(map(widen_node, nodes)).with_roots(wide),
        inputs=tuple(wide[tensor] for tensor in graph.inputs),
        constants={
            wide[t]: array.astype(wide[t].dtype.numpy) for t, array in graph.constants.items()
        },
    )
