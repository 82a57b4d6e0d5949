"""Adds loops and branches to a graph, from bodies that still have constants, checks and tokens.

A body's inputs are its own, and then the tensors of the enclosing graph that it uses.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gradloom.compiler.ir.builder import GraphBuilder
from gradloom.compiler.ir.control import Cond, Loop
from gradloom.compiler.ir.dtypes import BOOL, I64
from gradloom.compiler.ir.expr import Tensor, all_of, apply, load, select
from gradloom.compiler.ir.graph import NO_FAULT, Graph
from gradloom.compiler.ir.index import Size, literal
from gradloom.compiler.ir.terms import Term


def add_loop(
    builder: GraphBuilder,
    body: Graph,
    carries: Sequence[Tensor],
    sliced: Sequence[Tensor],
    length: Size | None,
    backwards: bool = False,
) -> list[Tensor]:
    """Returns the last carries, and then the stacked slices. See `Loop`.

    Each check becomes a carry that keeps its value in the first step with any fault. A loop
    without a length ends there. A body that prints gets a carry for its token.
    """
    if body.tokens:
        body = _carrying_last(body.threaded(replace(builder.token)), len(carries))
        results = add_loop(builder, body, [*carries, builder.token], sliced, length, backwards)
        builder.token = results.pop(len(carries))
        return results
    count, own = len(carries), 1 + len(carries) + len(sliced)
    inner = GraphBuilder()
    faults = [Tensor("fault", (), I64) for _ in body.checks]
    was_well = all_of(map(_is_well, faults))
    kept = [
        inner.compute("fault", (), select(was_well, load(check.tensor, ()), load(old, ())))
        for old, check in zip(faults, body.checks)
    ]
    nexts, rows = list(body.outputs[:count]), body.outputs[count:]
    if length is None and kept:
        goes_on = all_of([load(nexts[0], ()), *map(_is_well, kept)])
        nexts[0] = inner.compute(nexts[0].name, (), goes_on)
    invariants = (*body.inputs[own:], *body.constants)
    inputs = (*body.inputs[: 1 + count], *faults, *body.inputs[1 + count : own], *invariants)
    closed = Graph(inputs, (*body.nodes, *inner.nodes), (*nexts, *kept, *rows))

    lasts, last_faults = [*map(replace, body.inputs[1 : 1 + count])], [*map(replace, faults)]
    stacks = [replace(row, shape=(length or 0, *row.shape)) for row in rows]
    reads = (*carries, *(_all_is_well(builder) for _ in faults), *sliced, *invariants)
    if writes := (*lasts, *last_faults, *stacks):
        carried = count + len(faults)
        builder.nodes.append(
            Loop(writes, reads, (closed,), carried, len(sliced), length, backwards)
        )
    builder.constants |= body.constants
    builder.checks += [replace(c, tensor=fault) for c, fault in zip(body.checks, last_faults)]
    return [*lasts, *stacks]


def _carrying_last(body: Graph, carried: int) -> Graph:
    """With its last input and its last output as one more carry."""
    (*inputs, given), (*outputs, made) = body.inputs, body.outputs
    inputs.insert(1 + carried, given)
    outputs.insert(carried, made)
    return replace(body, inputs=tuple(inputs), outputs=tuple(outputs))


def add_while(
    builder: GraphBuilder, test: Graph, body: Graph, carries: Sequence[Tensor]
) -> list[Tensor]:
    """Returns the last carries. The test has the body's inputs, and says whether that step runs."""
    inner, (counter, *own) = GraphBuilder(), body.inputs[: 1 + len(carries)]
    inner.inputs += [counter, Tensor("goes_on", (), BOOL), *own]
    nexts = inner.include(body)
    following = inner.compute("step", (), apply("add", load(counter, ()), literal(1)))
    step = inner.finish([*inner.splice(test, [following, *nexts]), *nexts])
    begins = builder.splice(test, [builder.compute("step", (), literal(0)), *carries])
    return add_loop(builder, step, [*begins, *carries], [], None)[1:]


def add_cond(builder: GraphBuilder, condition: Tensor, sides: Sequence[Graph]) -> list[Tensor]:
    """The two sides have outputs alike. Only the checks of the side that is taken can fail."""
    if any(side.tokens for side in sides):
        sides = [side.threaded(builder.token) for side in sides]
        *results, builder.token = add_cond(builder, condition, sides)
        return results
    checks = [check for side in sides for check in side.checks]
    shared = dict.fromkeys(t for side in sides for t in (*side.inputs, *side.constants))
    bodies = []
    for side in sides:
        inner = GraphBuilder()
        faults = [c.tensor if c in side.checks else _all_is_well(inner) for c in checks]
        bodies.append(Graph(tuple(shared), (*side.nodes, *inner.nodes), (*side.outputs, *faults)))
        builder.constants |= side.constants
    if writes := tuple(map(replace, bodies[0].outputs)):
        builder.nodes.append(Cond(writes, (condition, *shared), tuple(bodies)))
    count = len(sides[0].outputs)
    builder.checks += [replace(c, tensor=fault) for c, fault in zip(checks, writes[count:])]
    return list(writes[:count])


def as_body(
    graph: Graph, own: Sequence[Tensor], outputs: Sequence[Tensor], outer: Mapping[Tensor, Tensor]
) -> Graph:
    """A graph made from another body, whose other inputs stand for these `outer` tensors."""
    return replace(graph, inputs=tuple(own), outputs=tuple(outputs)).renamed(outer).closed()


def _is_well(fault: Tensor) -> Term:
    return apply("eq", load(fault, ()), literal(NO_FAULT))


def _all_is_well(builder: GraphBuilder) -> Tensor:
    return builder.compute("fault", (), literal(NO_FAULT))
