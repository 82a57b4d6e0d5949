"""The rules that every graph obeys. A failure here is a fault of the compiler, not of a user."""

from __future__ import annotations

from gradloom.compiler.ir.dtypes import BOOL
from gradloom.compiler.ir.expr import Apply
from gradloom.compiler.ir.graph import Call, Graph, Stage
from gradloom.compiler.ir.terms import postorder


def verify_graph(graph: Graph, is_ordered: bool = False) -> None:
    """With `is_ordered`, each node must also come after all that it reads."""
    given = [*graph.inputs, *graph.constants]
    defined = [*given, *(tensor for node in graph.nodes for tensor in node.writes)]
    assert len(set(defined)) == len(defined), "a tensor is defined twice"
    visible = set(given if is_ordered else defined)
    for node in graph.nodes:
        missing = [tensor.name for tensor in node.reads if tensor not in visible]
        assert not missing, f"{node.writes[0].name} reads undefined {missing}"
        visible.update(node.writes)
    assert visible.issuperset(graph.roots), "an output is undefined"
    for node in graph.nodes:
        if isinstance(node, Call):
            _verify_call(node)
    for stage in graph.stages:
        _verify_stage(stage)


def _verify_call(call: Call) -> None:
    body = call.body
    assert not body.constants and not body.checks, "a body has constants or checks of its own"
    for inner, outer in zip((*body.inputs, *body.outputs), call.reads + call.writes, strict=True):
        assert (inner.shape, inner.dtype) == (outer.shape, outer.dtype), f"{outer.name} is unlike"
    verify_graph(body)


def _verify_stage(stage: Stage) -> None:
    name, variables = stage.tensor.name, stage.variables
    assert len({var.name for var in variables}) == len(variables), f"{name} repeats a variable"
    assert stage.body.dtype is stage.tensor.dtype, f"{name} has a body of another type"
    assert (stage.reducer is None) == (not stage.over), f"{name} has a reducer without loops"
    for subscript, extent in zip(stage.subscripts, stage.tensor.shape, strict=True):
        assert not any(subscript is var and var.extent != extent for var in stage.axes), name
    for term in postorder([stage.body, *stage.subscripts]):
        assert term.variables.issubset(variables), f"{name} has a free variable"
        if isinstance(term, Apply):
            operands = term.children
            if term.op == "select":
                assert operands[0].dtype is BOOL, f"{name} selects by a number"
                operands = operands[1:]
            assert len({operand.dtype for operand in operands}) == 1, f"{name} mixes types"
