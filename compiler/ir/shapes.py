"""Shapes, and positions in row-major order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod
from typing import cast

from gradloom.compiler.ir.index import Index, Remainder, Shape, Size, factors_of, size_of, weighted
from gradloom.compiler.ir.sizes import RemainderBySize, divided, isolated


def volume(shape: Iterable[Size]) -> Size:
    return size_of(prod(shape))


def is_fixed(shape: Iterable[Size]) -> bool:
    return all(isinstance(size, int) for size in shape)


def as_fixed(shape: Shape) -> tuple[int, ...]:
    """For code that no size which varies can reach."""
    assert is_fixed(shape)
    return cast(tuple[int, ...], shape)


def row_major_strides(shape: Sequence[Size]) -> list[Size]:
    return [volume(shape[axis + 1 :]) for axis in range(len(shape))]


def flatten(subscripts: Sequence[Index], shape: Sequence[Size]) -> Index:
    return strided(subscripts, row_major_strides(shape))


def unflatten(position: Index, shape: Sequence[Size]) -> tuple[Index, ...]:
    """The inverse of `flatten`, for a position inside the shape."""
    digits = []
    for extent in reversed(shape[1:]):
        position, digit = divided(position, extent)
        digits.append(digit)
    return (position, *reversed(digits)) if shape else ()


def strided(subscripts: Sequence[Index], strides: Sequence[Size]) -> Index:
    """Their weighted sum. Digits that `unflatten` made join up again, also across varying sizes."""
    position = weighted(subscripts, strides)
    while position.varies and (joined := _with_digits_joined(position)):
        position = joined
    return position


def _with_digits_joined(position: Index) -> Index | None:
    for atom in (factor for term, _ in position.terms for factor in factors_of(term)):
        match atom:
            # If the size is 0, both sides are positions in a tensor that has none.
            case Remainder(whole, base) | RemainderBySize(whole, base):
                scale, rest = isolated(position, atom)
                joined = rest + scale * (whole - divided(whole, base)[0] * base)
                if joined.divisions < position.divisions:
                    return joined
    return None
