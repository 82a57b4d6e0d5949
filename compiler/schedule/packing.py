"""Copies the heavily reused operands of a reduction into the form that it reads best.

    y[i, j] = sum(a[i, k] * b[j, k] for k)    ->    p[k, j] = b[j, k]
                                                    y[i, j] = sum(a[i, k] * p[k, j] for k)

The copy absorbs transposes and padding. It is an ordinary stage: fused with its reader, it becomes
a panel in the thread's cache, free of the long strides of the tensor that it comes from.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from gradloom.compiler.ir.expr import Load, Tensor, conjuncts, inside, load, loads_in
from gradloom.compiler.ir.graph import Scan, Stage, axes_for, compute
from gradloom.compiler.ir.index import Var
from gradloom.compiler.schedule.layout import Layouts

_LEAST_REUSE = 24  # reads of each element, from which a copy pays
_SHORTEST_LANE_AXIS = 8
_SMALL_BYTES = 64 << 10
_LONG_STRIDE = 1024  # bytes; rows this far apart crowd into a few cache sets


def with_packed_operands(node: Stage | Scan, layouts: Layouts) -> tuple[list[Stage], Stage | Scan]:
    """The copies, which must keep their layout, and the node that reads them."""
    if not isinstance(node, Stage) or not node.over or node.is_scatter:
        return [], node
    packed = dict(_packings(node, layouts))
    reader = node.with_loads(lambda read: packed[read][1] if read in packed else read)
    return [copy for copy, _ in packed.values()], reader


def _packings(stage: Stage, layouts: Layouts) -> Iterator[tuple[Load, tuple[Stage, Load]]]:
    lane = next((var for var in reversed(stage.axes) if var.extent > 1), None)
    filtered = conjuncts(stage.filtered_body[0])
    for read in stage.loads:
        reuse = prod(var.extent for var in stage.axes if var not in read.variables)
        if (
            reuse < _LEAST_REUSE
            or read.variables.isdisjoint(stage.over)
            or loads_in(*read.subscripts)
        ):
            continue
        order = list(range(len(read.subscripts)))
        pays = any(t not in filtered for t in conjuncts(inside(read.subscripts, read.tensor.shape)))
        if lane in read.subscripts and lane and lane.extent >= _SHORTEST_LANE_AXIS:
            order.append(order.pop(read.subscripts.index(lane)))
            pays = pays or _is_awkward(read, lane, stage.over, layouts)
        if pays and (packing := _copy(read, order, stage)):
            yield read, packing


def _is_awkward(read: Load, lane: Var, over: tuple[Var, ...], layouts: Layouts) -> bool:
    offset = layouts.offset(read.tensor, read.subscripts)
    stride = min(abs(offset.slope(var) or 1) for var in over if var in read.variables)
    is_crowded = stride * read.dtype.bytes >= _LONG_STRIDE and read.tensor.bytes > _SMALL_BYTES
    return offset.slope(lane) != 1 or is_crowded


def _copy(read: Load, order: list[int], stage: Stage) -> tuple[Stage, Load] | None:
    """Just what the load reaches, with zeros for what lies outside the tensor."""
    reach = [read.subscripts[axis] for axis in order]
    shape = tuple(subscript.high - subscript.low + 1 for subscript in reach)
    if prod(shape) * _LEAST_REUSE > stage.iterations:
        return None
    packed, axes = Tensor(f"{read.tensor.name}.packed", shape, read.dtype), axes_for(shape)
    source = {axis: var + subscript.low for axis, var, subscript in zip(order, axes, reach)}
    copy = compute(
        packed, axes, load(read.tensor, [source[a] for a in sorted(source)]), span=stage.span
    )
    reread = load(packed, [subscript - subscript.low for subscript in reach])
    assert isinstance(reread, Load)
    return copy, reread
