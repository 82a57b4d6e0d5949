"""Naming one axis of a tensor, and laying other tensors out around it."""

from __future__ import annotations

import math

from gradloom._models.shapes import Tensor, ops
from gradloom._models.sizes import Size
from gradloom.dsl.diagnostics import Error


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Error(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def axis_key(axis: int, item: int | slice) -> tuple[int | slice, ...]:
    """The subscript that picks from one axis."""
    return (*[slice(None)] * axis, item)


def on_axis(vector: Tensor, length: Size, axis: int, rank: int) -> Tensor:
    """In the shape that broadcasts along that axis of a tensor of this rank."""
    return ops.reshape(vector, [length] + [1] * (rank - 1 - axis))


def as_rows(x: Tensor, axis: int) -> Tensor:
    """Merges the axes from `axis` on."""
    axis = axis_of(axis, x.ndim)
    return ops.reshape(x, [*x.shape[:axis], math.prod(x.shape[axis:])])
