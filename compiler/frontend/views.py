"""Rearrangements of a tensor's elements. Each is a stage that later passes inline away."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from types import EllipsisType

from gradloom.compiler.frontend.values import (
    Array,
    Misuse,
    Value,
    broadcast_axes,
    check_size,
    describe,
    is_int,
)
from gradloom.compiler.ir.dtypes import DType
from gradloom.compiler.ir.expr import apply, convert
from gradloom.compiler.ir.index import Index, flatten, literal, unflatten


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


def identity(size: int, dtype: DType) -> Array:
    """The unit matrix."""
    return Array(convert(apply("eq", *broadcast_axes((size, size))), dtype), (size, size))


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def reshaped(array: Array, shape: tuple[int, ...]) -> Array:
    check_size(shape)
    if prod(shape) != prod(array.shape):
        counts = f"{prod(array.shape)} elements of {list(array.shape)}"
        raise Misuse(f"the {counts} do not fill the shape {list(shape)}")
    if shape == array.shape:
        return array
    position = flatten(broadcast_axes(shape), shape)
    return Array(array.at(unflatten(position, array.shape)), shape, array.is_weak)


def sliced(array: Array, key: Sequence[int | slice | EllipsisType | None]) -> Array:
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
    shape = tuple(1 if pick is None else len(pick) for pick in picks if not isinstance(pick, int))
    axes = iter(broadcast_axes(shape))
    subscripts: list[Index] = []
    for pick in picks:
        if isinstance(pick, int):
            subscripts.append(literal(pick))
        elif pick is None:
            next(axes)
        else:
            subscripts.append(next(axes) * pick.step + pick.start)
    return Array(array.at(subscripts), shape, array.is_weak)


def _pick(item: int | slice, extent: int) -> int | range:
    try:
        return range(extent)[item]
    except IndexError:
        raise Misuse(f"index {item} is out of range for an axis of size {extent}") from None
    except (TypeError, ValueError) as error:
        raise Misuse(f"cannot slice by {item!r}: {error}") from None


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
