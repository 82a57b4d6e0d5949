"""Ops that move elements to places which are known while tracing."""

from __future__ import annotations

import math

import numpy as np

from gradloom._models.onnx.creation import arange
from gradloom._models.onnx.table import op
from gradloom._models.shapes import Tensor, ops
from gradloom.dsl.diagnostics import Error

# Exporters and ONNX Runtime take these for the far end in either direction.
_OPEN_ENDS = (2**31 - 1, 2**63 - 1)


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Error(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def along(axis: int, item: int | slice) -> tuple[int | slice, ...]:
    """The subscript that picks from one axis."""
    return (*[slice(None)] * axis, item)


@op("Identity")
def identity(x: Tensor) -> Tensor:
    return x


@op("Reshape", static=["shape"])
def reshape(x: Tensor, shape: list[int], *, allowzero: int = 0) -> Tensor:
    if min(shape, default=0) < -1:
        raise Error(f"the shape {shape} has a size below -1")
    sizes = [x.shape[k] if size == 0 and not allowzero else size for k, size in enumerate(shape)]
    return x if tuple(sizes) == x.shape else ops.reshape(x, sizes)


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
    both = np.broadcast_shapes(x.shape, tuple(shape))
    return x if both == x.shape else ops.broadcast_to(x, list(both))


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
        most = -(-length // count)
        split = [min(most, max(length - k * most, 0)) for k in range(count)]
    if min(split) < 0 or sum(split) != length:
        raise Error(f"it cannot split an axis of size {length} into {split}")
    if isinstance(x, np.ndarray):
        return np.split(x, np.cumsum(split)[:-1], axis)
    return list(ops.split(x, split, axis))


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
        if step < 0 and end in _OPEN_ENDS:
            end = -length - 1
        # Backwards from before the first element, Python takes nothing, and ONNX takes that one.
        longest = max(length, 1)
        key[axis] = slice(max(start, -length), end, min(max(step, -longest), longest))
    return x[tuple(key)]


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
    if any(length + sum(margin) < 0 for length, margin in zip(x.shape, margins)):
        raise Error(f"the pads {pads} take away more than the shape {list(x.shape)}")
    added = [[max(before, 0), max(after, 0)] for before, after in margins]
    if mode == "constant":
        return _cropped(_padded_with(x, added, 0 if value is None else value), margins)
    x = _cropped(x, margins)
    if mode == "reflect" and all(max(pair) < length for pair, length in zip(added, x.shape)):
        return ops.mirror_pad(x, added, mode)
    for axis, (before, after) in enumerate(added):
        if before or after:
            places = arange(before + x.shape[axis] + after) - before
            x = ops.gather(x, _brought_inside(places, x.shape[axis], mode), axis)
    return x


def _brought_inside(places: Tensor, length: int, mode: str) -> Tensor:
    if mode == "edge":
        return ops.minimum(ops.maximum(places, 0), length - 1)
    if mode == "wrap":
        return places % length
    if mode == "reflect":
        return length - 1 - abs(places % max(2 * length - 2, 1) - (length - 1))
    raise Error(f"it has the unknown mode {mode!r}")


def _cropped(x: Tensor, margins: list[tuple[int, int]]) -> Tensor:
    """A negative margin takes elements away."""
    return x[tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in margins)]


def _padded_with(x: Tensor, margins: list[list[int]], value: Tensor) -> Tensor:
    if isinstance(value, np.ndarray | int | float):
        return ops.pad(x, margins, np.asarray(value).item())
    is_inside = ops.pad(ops.broadcast_to(np.array(True), list(x.shape)), margins)
    return ops.where(is_inside, ops.pad(x, margins), ops.reshape(value, []))
