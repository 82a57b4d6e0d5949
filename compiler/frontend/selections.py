"""NumPy's indexing: by integers, slices, `None`, one `...`, and integers that come from data."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import NamedTuple, TypeAlias

from gradloom.compiler.frontend.errors import Misuse
from gradloom.compiler.frontend.promotion import broadcast
from gradloom.compiler.frontend.requirements import require
from gradloom.compiler.frontend.values import Array, broadcast_axes, misuse_of
from gradloom.compiler.ir.builder import GraphBuilder
from gradloom.compiler.ir.dtypes import I64
from gradloom.compiler.ir.expr import all_of, apply, as_index, convert, in_range, negation, select
from gradloom.compiler.ir.graph import axes_for
from gradloom.compiler.ir.index import Index, Shape, Size, index_of, literal
from gradloom.compiler.ir.sizes import at_most, ceil_div, maximum, minimum
from gradloom.compiler.ir.terms import Term

Item: TypeAlias = "Size | slice | Array | EllipsisType | None"


class Slice(NamedTuple):
    """Resolved against the size of its axis."""

    start: Size
    step: int
    length: Size


class Selection(NamedTuple):
    shape: Shape
    subscripts: tuple[Index, ...]  # of the array, over `broadcast_axes(shape)`
    slices: dict[int, tuple[int, Slice]]  # by the axis of the array, with that of the selection
    looked_up: range  # the axes of the selection that come from arrays of positions

    def of(self, array: Array) -> Array:
        return Array(array.at(self.subscripts), self.shape, array.is_weak).with_storage_of(array)


def selection(builder: GraphBuilder, shape: Shape, key: Sequence[Item]) -> Selection:
    """Positions from data are checked as the program runs."""
    items, axes = _spelt_out(key, shape), iter(range(len(shape)))
    lengths: list[Size] = []
    slices: dict[int, tuple[int, Slice]] = {}
    positions: dict[int, Array] = {}
    first = 0  # where the axes of the arrays go
    for item in items:
        if item is None:
            lengths.append(1)
        elif isinstance(item, slice):
            part = _resolved(item, shape[axis := next(axes)])
            slices[axis] = len(lengths), part
            lengths.append(part.length)
        else:
            axis, first = next(axes), len(lengths)
            positions[axis] = _position(builder, item, axis, shape[axis])

    # NumPy puts those axes in front if anything stands between two positions.
    given = [k for k, item in enumerate(key) if isinstance(item, Array | Index | int)]
    first = first if given and given[-1] - given[0] < len(given) else 0
    common = broadcast(*(array.shape for array in positions.values()))
    lengths[first:first] = common
    slices = {axis: (k + len(common) * (k >= first), part) for axis, (k, part) in slices.items()}
    own, looked_up = broadcast_axes(tuple(lengths)), range(first, first + len(common))
    subscripts = {axis: own[k] * part.step + part.start for axis, (k, part) in slices.items()}
    for axis, array in positions.items():
        subscripts[axis] = as_index(broadcast_element(array, own[first : looked_up.stop]))
    ordered = tuple(subscripts[axis] for axis in range(len(shape)))
    return Selection(tuple(lengths), ordered, slices, looked_up)


def broadcast_element(array: Array, subscripts: Sequence[Index]) -> Term:
    own = zip(subscripts[len(subscripts) - len(array.shape) :], array.shape)
    return array.at([literal(0) if size == 1 else subscript for subscript, size in own])


def _spelt_out(key: Sequence[Item], shape: Shape) -> list[Size | slice | Array | None]:
    """With an item for each axis."""
    items = [item for item in key if item is not ...]
    named = sum(item is not None for item in items)
    gaps = [position for position, item in enumerate(key) if item is ...]
    if named > len(shape) or len(gaps) > 1:
        raise Misuse(f"too many subscripts for the shape {list(shape)}")
    gap = gaps[0] if gaps else len(key)
    items[gap:gap] = [slice(None)] * (len(shape) - named)
    return items


def _position(builder: GraphBuilder, item: Size | Array, axis: int, extent: Size) -> Array:
    """Counted from the front."""
    if not isinstance(item, Array):
        position = index_of(_from_front(item, extent))
        problem = f"index {item} is out of range for an axis of size {extent}"
        if not require(in_range(position, extent), problem):
            raise Misuse(problem)
        return Array(position)
    axes, size = axes_for(item.shape), index_of(extent)
    given = convert(item.at(axes), I64)
    is_inside = all_of([apply("le", -size, given), apply("lt", given, size)])
    message = "index ", f" is out of range for axis {axis}, whose size is {extent}"
    builder.check(negation(is_inside), given, axes, message, is_subscript=True)
    wrapped = select(apply("lt", given, literal(0)), apply("add", given, size), given)
    return Array.of(builder.compute("position", axes, wrapped))


def _from_front(position: Size, extent: Size) -> Size:
    position = position if isinstance(position, Index) else operator.index(position)
    if not at_most(0, position) and not at_most(position, -1):
        problem = f"the position {position} may count from either end of its axis"
        raise misuse_of([position], problem)
    return position if at_most(0, position) else position + extent


def _resolved(item: slice, extent: Size) -> Slice:
    """As Python slices a list."""
    try:
        step = 1 if item.step is None else operator.index(item.step)
        first, last = (0, extent) if step > 0 else (-1, extent - 1)
        start, stop = (
            end if given is None else _clamped(_from_front(given, extent), first, last)
            for given, end in zip((item.start, item.stop), (first, last)[:: step // abs(step)])
        )
    except (TypeError, ZeroDivisionError):
        hint = "It takes integers, and a step other than 0."
        raise misuse_of([item.step], f"cannot slice by {item!r}", hint) from None
    reach = maximum(stop - start if step > 0 else start - stop, 0)
    return Slice(start, step, ceil_div(reach, abs(step)))


def _clamped(value: Size, low: Size, high: Size) -> Size:
    return minimum(maximum(value, low), high)
