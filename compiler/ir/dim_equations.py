"""Finds the axes from whose lengths a call works out its Dims.

x: f32[2 * n + 1, n * m]    ->    n from axis 0, and then m from axis 1
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gradloom.compiler.ir.index import Dim, Index, Shape, Size, size_of
from gradloom.compiler.ir.sizes import dims_in, isolated


class DimEquation(NamedTuple):
    """An axis of one shape that is `scale * dim + offset` long."""

    dim: Dim
    place: int
    axis: int
    scale: Size
    offset: Size


def dim_equations(shapes: Sequence[Shape]) -> list[DimEquation]:
    """An equation for each Dim that the shapes determine, in terms of those before it."""
    varying = [
        (place, axis, size)
        for place, shape in enumerate(shapes)
        for axis, size in enumerate(shape)
        if isinstance(size, Index)
    ]
    found: dict[Dim, DimEquation] = {}

    def possible() -> Iterator[DimEquation]:
        for place, axis, size in varying:
            if len(unknown := [dim for dim in dims_in([size]) if dim not in found]) == 1:
                scale, offset = isolated(size, unknown[0])
                if unknown[0] not in dims_in([scale, offset]) and (scale.low > 0 or scale.high < 0):
                    yield DimEquation(unknown[0], place, axis, size_of(scale), size_of(offset))

    while equation := next(possible(), None):
        found[equation.dim] = equation
    return list(found.values())
