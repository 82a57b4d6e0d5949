"""Ops that read or write at places which come from data. A negative index counts from the end."""

from __future__ import annotations

import math

import numpy as np

from gradloom._models.axes import axis_key, axis_of, on_axis
from gradloom._models.onnx.creation import arange, loom
from gradloom._models.onnx.table import op
from gradloom._models.shapes import Tensor, constant_value, is_known, ops, shape_of, subscripted


def _from_the_start(indices: Tensor, length: Tensor) -> Tensor:
    return ops.where(indices < 0, indices + length, indices)


@op("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(axis, x.ndim)
    if is_known(indices) and not indices.ndim:
        return subscripted(x, axis_key(axis, constant_value(indices).item()))
    return ops.gather(x, _from_the_start(indices, x.shape[axis]), axis)


@op("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(axis, x.ndim)
    return loom.gather_elements(x, _from_the_start(indices, x.shape[axis]), axis)


@op("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    lengths = shape_of(x)[batch_dims : batch_dims + int(indices.shape[-1])]
    return loom.gather_batched(x, _from_the_start(indices, lengths), batch_dims)


def _numbered(shape: tuple[int, ...]) -> Tensor:
    """A scatter writes at the numbers that its gather reads from this, which checks the indices."""
    return ops.reshape(arange(math.prod(shape)), list(shape))


@op("Scatter")
@op("ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    places = gather_elements(_numbered(x.shape), indices, axis=axis)
    return loom.scatter(x, places, updates, x.ndim, reduction)


@op("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    depth = int(indices.shape[-1])
    return loom.scatter(
        x, gather_nd(_numbered(x.shape[:depth]), indices), updates, depth, reduction
    )


@op("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    starts = ops.broadcast_to(np.int64(0), cache.shape[:1]) if starts is None else starts
    return loom.write_runs(cache, update, starts, axis, {"linear": False, "circular": True}[mode])


@op("OneHot", static=["depth"])
def one_hot(indices: Tensor, depth: float, values: Tensor, *, axis: int = -1, opset: int) -> Tensor:
    depth, axis = int(np.asarray(depth).item()), axis_of(axis, indices.ndim + 1)
    indices = ops.cast(indices, "int64")
    indices = _from_the_start(indices, depth) if opset >= 11 else indices
    classes = on_axis(arange(depth), depth, axis, indices.ndim + 1)
    return ops.where(ops.expand_dims(indices, axis) == classes, values[1], values[0])


@op("Trilu")
def trilu(x: Tensor, k: Tensor = None, *, upper: int = 1) -> Tensor:
    return loom.triangle(x, 0 if k is None else ops.reshape(k, []), bool(upper))


@op("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    order = [batch_axis, time_axis, *range(2, x.ndim)]  # the first two axes, or those swapped
    return ops.transpose(loom.reverse_sequences(ops.transpose(x, order), lengths), order)


@op("Compress", static=["condition"])
def compress(x: Tensor, condition: list[bool], *, axis: int | None = None) -> Tensor:
    x = ops.reshape(x, [math.prod(x.shape)]) if axis is None else x
    return ops.gather(x, np.flatnonzero(condition), axis or 0)


@op("NonZero", static=["x"])
def non_zero(x: Tensor) -> Tensor:
    return np.argwhere(x).T
