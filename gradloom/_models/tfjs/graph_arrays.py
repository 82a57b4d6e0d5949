"""A graph model's ops that make, reshape, cut and join tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradloom._models.axes import axis_key, axis_of
from gradloom._models.shapes import Tensor, is_few, ops, shape_of, subscripted
from gradloom._models.size_tensors import tensor_of
from gradloom._models.sizes import broadcast_shapes, count_steps, require_equal
from gradloom._models.tfjs.graph_table import OPS
from gradloom._models.tfjs.table import loom

Sizes = list[int]


# A Const never runs, because its value is a weight. The table only vets its type.
@OPS("Const", "Identity", "Snapshot", "PlaceholderWithDefault", "CheckNumerics", "EnsureShape")
def identity(x: Tensor) -> Tensor:
    return x


@OPS("IdentityN")
def identities(*xs: Tensor) -> Tensor:
    return xs


@OPS("Shape", "ShapeN")
def shapes(*xs: Tensor) -> Tensor:
    return [ops.cast(shape_of(x), "int32") for x in xs]


@OPS("Size")
def size(x: Tensor) -> Tensor:
    return ops.cast(ops.prod(shape_of(x)), "int32")


@OPS("Rank")
def rank(x: Tensor) -> Tensor:
    return np.int32(x.ndim)


@OPS("BroadcastArgs", static=[0, 1])
def broadcast_args(a: Sizes, b: Sizes) -> Tensor:
    return ops.cast(tensor_of(broadcast_shapes(a, b)), "int32")


@OPS("Fill", static=[0])
def fill(shape: Sizes, value: Tensor) -> Tensor:
    return ops.broadcast_to(value, shape)


@OPS("Range", static=[0, 1, 2])
def arange(start: float, limit: float, delta: float) -> Tensor:
    count = count_steps(start, limit, delta)
    dtype = "float32" if any(isinstance(n, float) for n in (start, limit, delta)) else "int32"
    if is_few(count) and all(isinstance(n, int | float) for n in (start, delta)):
        return (start + delta * np.arange(count)).astype(dtype)
    return loom.arange(start, delta, count, dtype)


@OPS("Reshape", static=[1])
def reshape(x: Tensor, shape: Sizes) -> Tensor:
    return ops.reshape(x, shape)


@OPS("ExpandDims", static=[1])
def expand_dims(x: Tensor, axis: Any) -> Tensor:
    return ops.expand_dims(x, np.asarray(axis).item())


@OPS("Squeeze")
def squeeze(x: Tensor, *, squeeze_dims: Sizes | None = None) -> Tensor:
    return ops.squeeze(x, squeeze_dims or None)


@OPS("Transpose", static=[1])
def transpose(x: Tensor, order: Sizes) -> Tensor:
    return ops.transpose(x, order)


@OPS("BroadcastTo", static=[1])
def broadcast_to(x: Tensor, shape: Sizes) -> Tensor:
    return ops.broadcast_to(x, shape)


@OPS("Tile", static=[1])
def tile(x: Tensor, repeats: Sizes) -> Tensor:
    return ops.tile(x, repeats)


@OPS("ReverseV2", static=[1])
def reverse(x: Tensor, axes: Sizes) -> Tensor:
    return ops.reverse(x, axes)


@OPS("Pad", "PadV2", static=[1, 2])
def pad(x: Tensor, paddings: list[Sizes], value: float = 0) -> Tensor:
    return ops.pad(x, paddings, value)


@OPS("MirrorPad", static=[1])
def mirror_pad(x: Tensor, paddings: list[Sizes], *, mode: str) -> Tensor:
    return ops.mirror_pad(x, paddings, mode.lower())


@OPS("ConcatV2", static=[-1])
def concat(*inputs: Any) -> Tensor:
    return ops.concat(list(inputs[:-1]), inputs[-1])


@OPS("Concat", static=[0])
def concat_axis_first(axis: int, *xs: Tensor) -> Tensor:
    return ops.concat(list(xs), axis)


@OPS("Pack")
def pack(*xs: Tensor, axis: int = 0) -> Tensor:
    return ops.stack(list(xs), axis)


@OPS("Unpack")
def unpack(x: Tensor, *, axis: int = 0, num: int | None = None) -> Tensor:
    count = x.shape[axis] if num is None else num
    problem = f"it expects {num} pieces, but the axis has {x.shape[axis]}"
    require_equal([x.shape[axis]], [count], problem)
    return [x[axis_key(axis_of(axis, x.ndim), k)] for k in range(count)]


@OPS("Split", static=[0])
def split(axis: int, x: Tensor, *, num_split: int) -> Tensor:
    return ops.split(x, num_split, axis)


@OPS("SplitV", static=[1, 2])
def split_by_sizes(x: Tensor, sizes: Sizes, axis: int, *, num_split: int = 0) -> Tensor:
    return ops.split(x, sizes, axis)


@OPS("Slice", static=[1, 2])
def block(x: Tensor, begin: Sizes, sizes: Sizes) -> Tensor:
    return ops.slice(x, begin, sizes)


@OPS("StridedSlice", static=[1, 2, 3])
def strided_slice(
    x: Tensor,
    begin: Sizes,
    end: Sizes,
    strides: Sizes,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    """It encodes a subscript of Python's, with a bit of each mask for each item."""

    def item(bit: int, start: int, stop: int, step: int) -> Any:
        if ellipsis_mask & bit:
            return ...
        if new_axis_mask & bit:
            return None
        if shrink_axis_mask & bit:
            return start
        return slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step)

    items = enumerate(zip(begin, end, strides, strict=True))
    return subscripted(x, tuple(item(1 << k, *bounds) for k, bounds in items))


@OPS("Gather", "GatherV2", static=[2])
def gather(x: Tensor, indices: Tensor, axis: int = 0, *, batch_dims: int = 0) -> Tensor:
    return ops.gather(x, indices, axis, batch_dims) if batch_dims else ops.gather(x, indices, axis)


@OPS("GatherNd")
def gather_nd(x: Tensor, indices: Tensor) -> Tensor:
    return ops.gather_nd(x, indices)


@OPS("ScatterNd", static=[2])
def scatter_nd(indices: Tensor, updates: Tensor, shape: Sizes) -> Tensor:
    return ops.scatter_nd(indices, updates, shape)


@OPS("UnsortedSegmentSum", static=[2])
def segment_sum(x: Tensor, ids: Tensor, count: int) -> Tensor:
    return ops.unsorted_segment_sum(x, ids, count)


@OPS("OneHot", static=[1])
def one_hot(indices: Tensor, depth: int, on: Tensor, off: Tensor, *, axis: int = -1) -> Tensor:
    order = list(range(indices.ndim))
    order.insert(indices.ndim if axis == -1 else axis, indices.ndim)
    return ops.transpose(ops.where(ops.one_hot(indices, depth) == 1, on, off), order)


@OPS("MatrixBandPart", static=[1, 2])
def band_part(x: Tensor, below: int, above: int) -> Tensor:
    return loom.band_part(x, below, above)


@OPS("SpaceToBatchND", static=[1, 2])
def space_to_batch(x: Tensor, block_shape: Sizes, paddings: list[Sizes]) -> Tensor:
    return ops.space_to_batch_nd(x, block_shape, paddings)


@OPS("BatchToSpaceND", static=[1, 2])
def batch_to_space(x: Tensor, block_shape: Sizes, crops: list[Sizes]) -> Tensor:
    return ops.batch_to_space_nd(x, block_shape, crops)
