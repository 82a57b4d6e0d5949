"""Keeps a side of a conditional from raising errors, or sending gradients, where it is not taken.

An element is computed under its condition, which is then simply a part of its expression. A whole
tensor is computed everywhere. So a side is elaborated as if it always held, and confined here:

    y = sqrt(x) if x > 0 else 0          ->    sqrt(x if x > 0 else 0)
    y = sum(log(x), 1) if c else 0       ->    log and sum are marked as guarded

A mask needs a node whose positions are those of the condition, all the way to the result. The
gradient of any other node keeps its zeros instead (`autodiff/untaken.py`), which costs more.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from gradloom.compiler.frontend.values import Array, Value, arrays_in, broadcast_axes
from gradloom.compiler.ir.builder import GraphBuilder, Mark
from gradloom.compiler.ir.elementwise import are_elementwise, stays_in_place
from gradloom.compiler.ir.expr import (
    TRUE,
    Load,
    Tensor,
    all_of,
    conjuncts,
    load,
    loads_in,
    masked,
    select,
)
from gradloom.compiler.ir.graph import NO_FAULT, Call, Check, Operation, Stage, reshaped
from gradloom.compiler.ir.index import Shape, literal, most
from gradloom.compiler.ir.traversal import producers


def without_indices(condition: Array) -> Array:
    """What a condition says about a whole tensor, which is computed once for all indices."""
    parts = [c for c in conjuncts(condition.term) if c.variables.isdisjoint(condition.indices)]
    return Array(all_of(parts), condition.shape)


def confine(builder: GraphBuilder, mark: Mark, condition: Array, value: Value = None) -> None:
    """Takes what was added since the mark. `value` is all that is used of it."""
    if condition.term is TRUE:
        return
    nodes, checks = builder.cut(mark)
    mask = without_indices(condition)
    aligned = _aligned(nodes, checks, mask.shape, value)
    inner = {tensor for node in aligned for tensor in node.writes}  # no gradient leaves by these
    mixes = bool(mask.shape) and not are_elementwise(nodes)
    for node in nodes:
        assert isinstance(node, Stage | Call)  # Loom has no other
        entering = [t for t in node.reads if t.dtype.is_float and t not in inner]
        is_covered = node in aligned and not condition.indices
        if mask.term is TRUE or not entering:
            pass
        elif node not in aligned:
            # A rule may add a term of its own, which no zero would stop.
            if isinstance(node, Call) and mixes:
                node = _reading_masked(builder, node, entering, _anywhere(builder, mask))
        elif isinstance(node, Call) or not node.is_elementwise:
            fitting = [tensor for tensor in entering if _spans(tensor.shape, mask.shape)]
            node = _reading_masked(builder, node, fitting, mask)
            is_covered &= fitting == entering
        elif isinstance(node.body, Load):  # a copy, whose readers may need no mask
            inner.remove(node.tensor)
        elif node.tensor.dtype.is_float:
            node = _masked(node, mask)
        builder.nodes.append(node if is_covered else node.guarded())
    producer = producers(aligned)
    builder.checks += [_muted(builder, c, producer.get(c.tensor), mask) for c in checks]


def _aligned(
    nodes: Sequence[Operation], checks: Sequence[Check], shape: Shape, value: Value
) -> set[Operation]:
    """Those that matter only at the positions where a condition of this shape holds."""
    if not shape:
        return set(nodes)
    faults, aligned = {check.tensor for check in checks}, set()
    moved = [a for a in arrays_in(value) if not stays_in_place(a.term, broadcast_axes(a.shape))]
    mixed = {read.tensor for array in moved for read in loads_in(array.term)}
    for node in reversed(nodes):
        if isinstance(node, Stage) and node.tensor in faults:
            lines_up = mixed.isdisjoint(node.reads) and _checks_each_position(node)
        else:
            spans = not node.reads or all(_spans(t.shape, shape) for t in node.writes)
            lines_up = spans and mixed.isdisjoint(node.writes) and are_elementwise([node])
        if lines_up:
            aligned.add(node)
        else:
            mixed.update(node.reads)
    return aligned


def _checks_each_position(stage: Stage) -> bool:
    sizes = zip_longest(*(tensor.shape[::-1] for tensor in stage.reads), fillvalue=1)
    shape = tuple(max(extents, key=most) for extents in sizes)
    return stays_in_place(stage.body, broadcast_axes(shape[::-1]))


def _spans(shape: Shape, other: Shape) -> bool:
    """Whether the other shape broadcasts to this one."""
    return len(other) <= len(shape) and all(m in (1, n) for m, n in zip(other[::-1], shape[::-1]))


def _masked(stage: Stage, mask: Array) -> Stage:
    taken = Array(mask.term, stage.tensor.shape).at(stage.axes)
    return replace(stage, body=masked(taken, stage.body))


def _reading_masked(
    builder: GraphBuilder, node: Operation, tensors: Sequence[Tensor], mask: Array
) -> Operation:
    copies = {tensor: _masked(reshaped(replace(tensor), tensor), mask) for tensor in tensors}
    builder.nodes += copies.values()
    return node.reading({tensor: copy.tensor for tensor, copy in copies.items()})


def _anywhere(builder: GraphBuilder, mask: Array) -> Array:
    return Array.of(builder.compute("taken", (), mask.term, "max", broadcast_axes(mask.shape)))


def _muted(builder: GraphBuilder, check: Check, aligned: Operation | None, mask: Array) -> Check:
    """By position if its stage is aligned, and otherwise only if the side is taken nowhere."""
    fault, over = load(check.tensor, ()), broadcast_axes(mask.shape)
    if isinstance(aligned, Stage):
        fault, over = aligned.body, tuple(dict.fromkeys(aligned.over + over))
    body = select(mask.term, fault, literal(NO_FAULT))
    return replace(check, tensor=builder.compute("fault", (), body, "max", over))
