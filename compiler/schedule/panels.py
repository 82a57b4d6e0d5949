"""Packs a constant operand of a reduction once, when its code is loaded.

    y[i, j] = sum(x[i, k] * w[j, k] for k)    ->    w lies in memory as w[j // 16, k, j % 16]

A panel is one cache line wide along the lanes, so that a register tile reads it from end to end.
Its width depends on nothing else, which lets the code for every shape share one copy.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradloom.compiler.ir.dtypes import F16, I32, U16
from gradloom.compiler.ir.expr import Load, Tensor, loads_in
from gradloom.compiler.ir.graph import Scan, Stage
from gradloom.compiler.ir.index import Size, Var
from gradloom.compiler.ir.shapes import as_fixed
from gradloom.compiler.ir.sizes import ceil_div
from gradloom.compiler.target import Target

_PANEL_BYTES = 64
_LEAST_BYTES = 1 << 10


class Words(NamedTuple):
    """So many neighbouring bytes along an axis, as one integer."""

    axis: int
    parts: int


class Packing(NamedTuple):
    """A constant as a program takes it: in panels along an axis, or with None, as it is."""

    source: Tensor
    axis: int | None = None
    words: Words | None = None  # what its elements are gathered into first


def panel_width(element_bytes: int) -> int:
    return _PANEL_BYTES // element_bytes


def panel_shape(shape: Sequence[Size], axis: int, element_bytes: int) -> tuple[Any, ...]:
    width = panel_width(element_bytes)
    return (ceil_div(shape[axis], width), *shape[:axis], *shape[axis + 1 :], width)


def words_of(constant: Tensor, words: Words) -> Tensor | None:
    """None for one that is too small to be worth a copy."""
    if constant.bytes < _LEAST_BYTES:
        return None
    shape = list(as_fixed(constant.shape))
    shape[words.axis] = -(-shape[words.axis] // words.parts)
    return Tensor(f"{constant.name}.words", tuple(shape), I32 if words.parts == 4 else U16)


def _as_words(array: NDArray[Any], axis: int, parts: int) -> NDArray[Any]:
    rows = np.moveaxis(array, axis, -1)
    padded = np.zeros((*rows.shape[:-1], -(-rows.shape[-1] // parts) * parts), array.dtype)
    padded[..., : rows.shape[-1]] = rows
    return np.ascontiguousarray(np.moveaxis(padded.view("<i4" if parts == 4 else "<u2"), -1, axis))


def pack(array: NDArray[Any], axis: int | None, words: Sequence[int] | None) -> NDArray[Any]:
    array = _as_words(array, *words) if words else array
    if axis is None:
        return array
    shape = panel_shape(array.shape, axis, array.itemsize)
    size, width = int(np.prod(shape)) * array.itemsize, shape[-1]
    memory = np.zeros(size + _PANEL_BYTES, np.uint8)
    panels = memory[-memory.ctypes.data % _PANEL_BYTES :][:size].view(array.dtype).reshape(shape)
    lanes_last = np.moveaxis(array, axis, -1)
    for number, panel in enumerate(panels):
        part = lanes_last[..., number * width : (number + 1) * width]
        panel[..., : part.shape[-1]] = part
    return panels


def may_stay_in_panels(constant: Tensor, target: Target) -> bool:
    """If widening it takes a formula, it is copied as an argument is, which does that once."""
    return constant.dtype is not F16 or target.converts_halves


def constant_operands(node: Stage | Scan, constants: Container[Tensor]) -> list[Load]:
    """Those that the reduction runs along."""
    if not isinstance(node, Stage) or not node.over or node.is_scatter:
        return []
    return [
        read
        for read in node.loads
        if read.tensor in constants
        and read.tensor.bytes >= _LEAST_BYTES
        and not read.variables.isdisjoint(node.over)
        and not loads_in(*read.subscripts)
    ]


def panel_axis(read: Load, lane: Var | None, lanes: int) -> int | None:
    """The one that the lanes run along, provided that no vector would straddle two panels."""
    moving = [k for k, subscript in enumerate(read.subscripts) if lane in subscript.variables]
    if lane is None or len(moving) != 1 or len(read.subscripts) == 1:
        return None
    rest = read.subscripts[moving[0]] - lane
    is_aligned = lane not in rest.variables and not (rest % lanes).high
    return moving[0] if is_aligned and lane.typical >= lanes else None
