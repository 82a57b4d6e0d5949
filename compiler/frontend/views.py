"""Rearrangements of a tensor's elements. Each is a stage that later passes inline away."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import NamedTuple

from gradloom.compiler.frontend.requirements import require, require_equal
from gradloom.compiler.frontend.values import (
    Array,
    Misuse,
    Value,
    broadcast_axes,
    check_size,
    describe,
    is_int,
    varying_hint,
)
from gradloom.compiler.ir.dtypes import DType
from gradloom.compiler.ir.expr import apply, convert, in_range
from gradloom.compiler.ir.index import Index, Shape, Size, index_of
from gradloom.compiler.ir.shapes import flatten, unflatten, volume
from gradloom.compiler.ir.sizes import at_most, maximum, minimum, rounded_up


def transposed(array: Array, order: Sequence[int]) -> Array:
    """Axis `k` of the result is axis `order[k]` of the array."""
    if list(order) == list(range(len(array.shape))):
        return array
    shape = tuple(array.shape[axis] for axis in order)
    axes = broadcast_axes(shape)
    names = tuple(array.index_names[axis] for axis in order) if array.index_names else ()
    term = array.at([axes[k] for k in inverse(order)])
    return Array(term, shape, array.is_weak, index_names=names)


def moved(array: Array, source: int, destination: int) -> Array:
    order = list(range(len(array.shape)))
    order.insert(destination % len(order), order.pop(source))
    return transposed(array, order)


def identity(size: Size, dtype: DType) -> Array:
    """The unit matrix."""
    return Array(convert(apply("eq", *broadcast_axes((size, size))), dtype), (size, size))


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def reshaped(array: Array, shape: Shape) -> Array:
    def problem() -> str:
        counts = f"{volume(array.shape)} elements of {list(array.shape)}"
        return f"the {counts} do not fill the shape {list(shape)}"

    check_size(shape)
    if not require_equal([volume(shape)], [volume(array.shape)], problem):
        raise Misuse(problem())
    if shape == array.shape:
        return array
    position = flatten(broadcast_axes(shape), shape)
    return Array(array.at(unflatten(position, array.shape)), shape, array.is_weak)


def sliced(array: Array, key: Sequence[Size | slice | EllipsisType | None]) -> Array:
    """NumPy's basic indexing: integers, slices, `None` and one `...`."""
    items = [item for item in key if item is not ...]
    named = sum(item is not None for item in items)
    gaps = [position for position, item in enumerate(key) if item is ...]
    if named > len(array.shape) or len(gaps) > 1:
        raise Misuse(f"too many subscripts for the shape {list(array.shape)}")
    gap = gaps[0] if gaps else len(key)
    items[gap:gap] = [slice(None)] * (len(array.shape) - named)

    extents = iter(array.shape)
    picks = [None if item is None else _pick(item, next(extents)) for item in items]
    shape = tuple(1 if p is None else p.length for p in picks if not isinstance(p, Index))
    axes = iter(broadcast_axes(shape))
    subscripts: list[Index] = []
    for pick in picks:
        if isinstance(pick, Index):
            subscripts.append(pick)
        elif pick is None:
            next(axes)
        else:
            subscripts.append(next(axes) * pick.step + pick.start)
    return Array(array.at(subscripts), shape, array.is_weak)


class _Run(NamedTuple):
    start: Size
    step: int
    length: Size


def _pick(item: Size | slice, extent: Size) -> Index | _Run:
    if isinstance(item, slice):
        return _run(item, extent)
    position = index_of(_from_front(item, extent))
    problem = f"index {item} is out of range for an axis of size {extent}"
    if not require(in_range(position, extent), problem):
        raise Misuse(problem)
    return position


def _from_front(position: Size, extent: Size) -> Size:
    position = position if isinstance(position, Index) else operator.index(position)
    if not at_most(0, position) and not at_most(position, -1):
        problem = f"the position {position} may count from either end of its axis"
        raise Misuse(problem, varying_hint(position))
    return position if at_most(0, position) else position + extent


def _run(item: slice, extent: Size) -> _Run:
    """As Python slices a list."""
    try:
        step = 1 if item.step is None else operator.index(item.step)
        first, last = (0, extent) if step > 0 else (-1, extent - 1)
        start, stop = (
            end if given is None else _clamped(_from_front(given, extent), first, last)
            for given, end in zip((item.start, item.stop), (first, last)[:: step // abs(step)])
        )
    except (TypeError, ZeroDivisionError):
        hint = varying_hint(item.step) or "It takes integers, and a step other than 0."
        raise Misuse(f"cannot slice by {item!r}", hint) from None
    reach = maximum(stop - start if step > 0 else start - stop, 0)
    return _Run(start, step, rounded_up(reach, abs(step)))


def _clamped(value: Size, low: Size, high: Size) -> Size:
    return minimum(maximum(value, low), high)


def axis_number(name: str, axis: Value, rank: int) -> int:
    if not is_int(axis):
        raise Misuse(f"`{name}` must be an integer, got {describe(axis)}")
    if not -rank <= axis < rank:
        allowed = f"from {-rank} to {rank - 1}" if rank else "none"
        raise Misuse(f"`{name}` is {axis}, but the axes of a tensor of rank {rank} are {allowed}")
    return axis % rank


def axis_numbers(name: str, axes: Value, rank: int) -> list[int]:
    """Reads an int, a list, or None for every axis."""
    if axes is None:
        return list(range(rank))
    numbers = [axis_number(name, a, rank) for a in (axes if isinstance(axes, list) else [axes])]
    if len(set(numbers)) < len(numbers):
        raise Misuse(f"`{name}` names an axis twice: {describe(axes)}")
    return numbers
