"""Gives loops, branches and updates a batch axis, by giving it to their bodies.

Where the items disagree about a condition, a branch runs both sides and selects, and a loop runs
until all are done, holding the carries of those that are. An item prints only what it would
alone.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import replace
from itertools import compress

from gradloom.compiler.ir.builder import GraphBuilder
from gradloom.compiler.ir.control import Loop
from gradloom.compiler.ir.control_building import add_loop
from gradloom.compiler.ir.debug_print import Print, printing_if
from gradloom.compiler.ir.dtypes import BOOL, I64
from gradloom.compiler.ir.expr import Tensor, load, negation, select
from gradloom.compiler.ir.graph import Control, Graph, axes_for, compute, reshaped, zeros
from gradloom.compiler.ir.index import Shape, Size
from gradloom.compiler.ir.update import Update

# These two are the batching pass, which comes here in turn.
Dependents = Callable[[Graph, Collection[Tensor]], Container[Tensor]]
BatchTo = Callable[[Graph, Sequence[bool], Size, Sequence[Shape]], Graph]


def mapped_results(
    node: Control, mapped: Container[Tensor], dependents: Dependents
) -> list[Tensor]:
    """Those that differ between items, if these operands do."""
    flags = [tensor in mapped for tensor in node.reads]
    if isinstance(node, Update | Print):
        return list(node.writes) if any(flags) else []
    if not isinstance(node, Loop):
        sides = (dependents(body, [*compress(body.inputs, flags[1:])]) for body in node.bodies)
        differ = [[t in found for t in body.outputs] for body, found in zip(node.bodies, sides)]
        return [tensor for tensor, *own in zip(node.writes, *differ) if flags[0] or any(own)]
    while True:
        found = dependents(node.body, [*compress(node.body.inputs[1:], flags)])
        outputs = [tensor in found for tensor in node.body.outputs]
        carries = [a or b for a, b in zip(flags[: node.carried], outputs)]
        if node.length is None and carries[0]:
            return list(node.writes)
        if carries == flags[: node.carried]:
            return list(compress(node.writes, carries + outputs[node.carried :]))
        flags[: node.carried] = carries


def batch_control(
    builder: GraphBuilder,
    node: Control,
    mapped: Mapping[Tensor, Tensor],
    size: Size,
    batch_to: BatchTo,
) -> None:
    """`mapped` has each operand and result that needs the axis."""
    if isinstance(node, Loop):
        _batch_loop(builder, node, mapped, size, batch_to)
    elif isinstance(node, Update):
        _batch_update(builder, node, mapped, size, batch_to)
    elif isinstance(node, Print):
        _batch_print(builder, node, mapped, size)
    else:
        _batch_branch(builder, node, mapped, size, batch_to)


def _batch_branch(
    builder: GraphBuilder,
    node: Control,
    mapped: Mapping[Tensor, Tensor],
    size: Size,
    batch_to: BatchTo,
) -> None:
    flags, node = [t in mapped for t in node.reads], node.reading(mapped).writing(mapped)
    shapes = [tensor.shape for tensor in node.writes]
    if not flags[0]:
        bodies = [batch_to(body, flags[1:], size, shapes) for body in node.bodies]
        builder.nodes.append(replace(node, bodies=tuple(bodies)))
        return
    holds = load(condition := Tensor("holds", (), BOOL), ())
    masked = map(printing_if, node.bodies, [holds, negation(holds)])
    bodies = [
        batch_to(replace(b, inputs=(condition, *b.inputs)), flags, size, shapes) for b in masked
    ]
    # Guarded, a side sends no NaN back to the items that do not take it.
    sides = [builder.splice(body.guarded(), node.reads) for body in bodies]
    for result, then, otherwise in zip(node.writes, *sides):
        _choose(builder, result, node.reads[0], then, otherwise)


def _batch_print(
    builder: GraphBuilder, node: Print, mapped: Mapping[Tensor, Tensor], size: Size
) -> None:
    """A loop over the items, which stacks their tokens."""
    sliced = [tensor for tensor in dict.fromkeys(node.reads) if tensor in mapped]
    body = Graph((Tensor("item", (), I64), *sliced), (node,), node.writes).capturing(node.reads)
    (tokens,) = add_loop(builder, body, [], [mapped[tensor] for tensor in sliced], size)
    builder.nodes.append(reshaped(mapped[node.writes[0]], tokens))


def _batch_update(
    builder: GraphBuilder,
    node: Update,
    mapped: Mapping[Tensor, Tensor],
    size: Size,
    batch_to: BatchTo,
) -> None:
    """Each item has a base and values of its own, though they may share the positions."""
    result, positions = mapped[node.writes[0]], node.reads[2:]
    if size == 0:
        builder.nodes.append(zeros(result))
        return
    own = (mapped.get(t) or _repeated(builder, t, size) for t in (node.base, node.values))
    reads = (*own, *(mapped.get(tensor, tensor) for tensor in positions))
    flags = [True, *(tensor in mapped for tensor in positions)]
    body = batch_to(node.bodies[0], flags, size, [result.shape])
    builder.nodes.append(replace(node, writes=(result,), reads=reads, bodies=(body,)))


def _batch_loop(
    builder: GraphBuilder,
    loop: Loop,
    mapped: Mapping[Tensor, Tensor],
    size: Size,
    batch_to: BatchTo,
) -> None:
    given, written = loop.operands(loop.reads), loop.results(loop.writes)
    flags = [t in mapped for t in (*written.carries, *given.slices, *given.invariants)]
    outputs = zip(loop.body.outputs, loop.writes)
    shapes = [(size, *own.shape) if result in mapped else own.shape for own, result in outputs]
    body, ends_apart = loop.body, loop.length is None and flags[0]
    if ends_apart:
        body = printing_if(body, load(loop.parameters.carries[0], ()))
    body = batch_to(body, [False, *flags], size, shapes)

    def start(first: Tensor, last: Tensor) -> Tensor:
        if first in mapped or last not in mapped:
            return mapped.get(first, first)
        return _repeated(builder, first, size)

    # A loop goes along the first axis, so the items come second.
    xs = [_exchanged(builder, mapped[t]) if t in mapped else t for t in given.slices]
    stacks = zip(written.slices, loop.results(shapes).slices)
    ys = [replace(t, shape=(t.shape[0], *row)) if t in mapped else t for t, row in stacks]
    invariants = (mapped.get(t, t) for t in given.invariants)
    reads = (*map(start, given.carries, written.carries), *xs, *invariants)
    writes = (*(mapped.get(t, t) for t in written.carries), *ys)
    loop = replace(loop, writes=writes, reads=reads, bodies=(body,))
    builder.nodes.append(_until_all_are_done(builder, loop) if ends_apart else loop)
    for result, stack in zip(written.slices, ys):
        if result in mapped:
            builder.nodes.append(reshaped(mapped[result], _exchanged(builder, stack)))


def _until_all_are_done(builder: GraphBuilder, loop: Loop) -> Loop:
    """For a loop whose first carry has become a bool for each item."""
    body, inner, carries = loop.body, GraphBuilder(), loop.parameters.carries
    nexts = list(map(replace, body.outputs))
    for result, new, old in zip(nexts, body.outputs, carries):
        _choose(inner, result, carries[0], new, old)
    goes_on = _any(inner, nexts[0])
    inputs = (loop.counter, replace(goes_on), *body.inputs[1:])
    body = Graph(inputs, (*body.nodes, *inner.nodes), (goes_on, *nexts))
    reads, writes = (_any(builder, loop.reads[0]), *loop.reads), (replace(goes_on), *loop.writes)
    return replace(loop, writes=writes, reads=reads, bodies=(body,), carried=loop.carried + 1)


def _choose(
    builder: GraphBuilder, result: Tensor, conditions: Tensor, then: Tensor, otherwise: Tensor
) -> None:
    axes = axes_for(result.shape)
    value = select(load(conditions, axes[:1]), load(then, axes), load(otherwise, axes))
    builder.nodes.append(compute(result, axes, value))


def _repeated(builder: GraphBuilder, tensor: Tensor, size: Size) -> Tensor:
    item, *axes = axes_for((size, *tensor.shape))
    return builder.compute(tensor.name, [item, *axes], load(tensor, axes))


def _any(builder: GraphBuilder, conditions: Tensor) -> Tensor:
    axes = axes_for(conditions.shape)
    return builder.compute("any", (), load(conditions, axes), "max", axes)


def _exchanged(builder: GraphBuilder, tensor: Tensor) -> Tensor:
    """Its first two axes."""
    first, second, *axes = axes_for(tensor.shape)
    return builder.compute(
        tensor.name, [second, first, *axes], load(tensor, [first, second, *axes])
    )
