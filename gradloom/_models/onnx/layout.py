"""Ops that move elements to places which are known while tracing."""

from __future__ import annotations

import math
from functools import reduce
from itertools import accumulate, pairwise

import numpy as np

from gradloom._models.axes import axis_key, axis_of
from gradloom._models.onnx.creation import arange
from gradloom._models.onnx.table import op
from gradloom._models.shapes import Tensor, is_known, ops, subscripted
from gradloom._models.sizes import (
    Size,
    are_same,
    at_most,
    broadcast_shapes,
    larger,
    most,
    require_at_most,
    require_equal,
    smaller,
)
from gradloom.dsl.diagnostics import Error

# Exporters and ONNX Runtime take these for the far end in either direction.
_OPEN_ENDS = (2**31 - 1, 2**63 - 1)


@op("Identity")
def identity(x: Tensor) -> Tensor:
    return x


@op("Reshape", static=["shape"])
def reshape(x: Tensor, shape: list[int], *, allowzero: int = 0) -> Tensor:
    if any(at_most(size, -2) for size in shape):
        raise Error(f"the shape {shape} has a size below -1")
    sizes = shape if allowzero else [_unless_zero(n, x.shape, k) for k, n in enumerate(shape)]
    return x if are_same(sizes, x.shape) else ops.reshape(x, sizes)


def _unless_zero(size: Size, old: tuple[Size, ...], axis: int) -> Size:
    """A 0 stands for the old size, so one that varies must not be 0, unless it is that size."""
    if isinstance(size, int):
        return size or old[axis]
    if not are_same([size], old[axis : axis + 1]):
        require_at_most(1, size, f"the size {size} must be positive, as 0 keeps the old one")
    return size


@op("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return ops.reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@op("Squeeze", static=["axes"])
def squeeze(x: Tensor, axes: list[int] | None = None) -> Tensor:
    return ops.squeeze(x, axes or None)


@op("Unsqueeze", static=["axes"])
def unsqueeze(x: Tensor, axes: list[int] | int) -> Tensor:
    axes = axes if isinstance(axes, list) else [axes]
    rank = x.ndim + len(axes)
    added = {axis_of(axis, rank) for axis in axes}
    if len(added) < len(axes):
        raise Error(f"the axes {axes} name one twice")
    return x[tuple(None if k in added else slice(None) for k in range(rank))]


@op("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return ops.transpose(x, perm)


@op("Expand", static=["shape"])
def expand(x: Tensor, shape: list[int]) -> Tensor:
    both = broadcast_shapes(x.shape, shape)
    return x if are_same(both, x.shape) else ops.broadcast_to(x, both)


@op("Tile", static=["repeats"])
def tile(x: Tensor, repeats: list[int]) -> Tensor:
    return ops.tile(x, repeats)


@op("Concat")
def concat(*tensors: Tensor, axis: int) -> Tensor:
    return ops.concat(list(tensors), axis)


@op("Split", static=["split"])
def split(
    x: Tensor, split: list[int] | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> list[Tensor]:
    axis = axis_of(axis, x.ndim)
    length, count = x.shape[axis], num_outputs or outputs
    if not split:
        piece = (length + count - 1) // count
        split = [smaller(piece, larger(length - k * piece, 0)) for k in range(count)]
    problem = f"it cannot split an axis of size {length} into {split}"
    require_equal([sum(split)], [length], problem)
    require_at_most(0, reduce(smaller, split), problem)
    if is_known(x):
        ends = pairwise(accumulate(split, initial=0))
        return [subscripted(x, axis_key(axis, slice(*pair))) for pair in ends]
    return list(ops.split(x, split, axis))


def _position(given: Size, length: Size) -> Size:
    """From the start of the axis, and not before it."""
    is_negative = smaller(larger(-given, 0), 1)
    return larger(larger(given, -length) + is_negative * length, 0)


@op("Slice", static=["starts", "ends", "axes", "steps"])
def sliced(
    x: Tensor,
    starts: list[int],
    ends: list[int],
    axes: list[int] | None = None,
    steps: list[int] | None = None,
) -> Tensor:
    key = [slice(None)] * x.ndim
    axes, steps = axes or list(range(len(starts))), steps or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        length = x.shape[axis_of(axis, x.ndim)]
        if step > 0:
            end = _position(end, length)
        elif end in _OPEN_ENDS:
            end = -length - 1
        # Backwards from before the first element, Python takes nothing, and ONNX takes that one.
        start = _position(start, length)
        longest = max(most(length), 1)
        key[axis] = slice(start, end, min(max(step, -longest), longest))
    return subscripted(x, tuple(key))


@op("Pad", static=["pads", "axes"])
def pad(
    x: Tensor,
    pads: list[int],
    value: Tensor = None,
    axes: list[int] | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    margins = [(0, 0)] * x.ndim
    axes = list(range(x.ndim)) if axes is None else axes
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        margins[axis_of(axis, x.ndim)] = before, after
    least = reduce(smaller, (length + sum(margin) for length, margin in zip(x.shape, margins)), 0)
    require_at_most(0, least, f"the pads {pads} take away more than the shape {list(x.shape)}")
    added = [[larger(before, 0), larger(after, 0)] for before, after in margins]
    if mode == "constant":
        return _cropped(_padded_with(x, added, 0 if value is None else value), margins)
    x = _cropped(x, margins)
    if mode == "reflect" and all(at_most(larger(*p) + 1, n) for p, n in zip(added, x.shape)):
        return ops.mirror_pad(x, added, mode)
    for axis, (before, after) in enumerate(added):
        if not are_same([before, after], [0, 0]):
            places = arange(before + x.shape[axis] + after) - before
            x = ops.gather(x, _brought_inside(places, x.shape[axis], mode), axis)
    return x


def _brought_inside(places: Tensor, length: int, mode: str) -> Tensor:
    if mode == "edge":
        return ops.minimum(ops.maximum(places, 0), length - 1)
    if mode == "wrap":
        return places % length
    if mode == "reflect":
        return length - 1 - abs(places % larger(2 * length - 2, 1) - (length - 1))
    raise Error(f"it has the unknown mode {mode!r}")


def _cropped(x: Tensor, margins: list[tuple[int, int]]) -> Tensor:
    """A negative margin takes elements away."""
    ends = ((-before, n + after) for n, (before, after) in zip(x.shape, margins))
    return subscripted(x, tuple(slice(larger(start, 0), larger(end, 0)) for start, end in ends))


def _padded_with(x: Tensor, margins: list[list[int]], value: Tensor) -> Tensor:
    if isinstance(value, np.ndarray | int | float):
        return ops.pad(x, margins, np.asarray(value).item())
    is_inside = ops.pad(ops.broadcast_to(np.array(True), list(x.shape)), margins)
    return ops.where(is_inside, ops.pad(x, margins), ops.reshape(value, []))
