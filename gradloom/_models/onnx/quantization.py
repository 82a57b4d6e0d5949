"""Quantised tensors. Their integers are computed in i32, so they save no time or memory."""

from __future__ import annotations

import numpy as np

from gradloom._models.onnx.creation import arange
from gradloom._models.onnx.element_types import converted
from gradloom._models.onnx.layout import axis_of
from gradloom._models.onnx.table import op
from gradloom._models.shapes import Tensor, ops
from gradloom._models.sizes import are_same


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point is for all of `x`, for each place on its axis, or for each block."""
    if are_same([parameter.size], [1]):
        return ops.reshape(parameter, [])
    axis = axis_of(axis, x.ndim)
    if block_size:
        return ops.gather(parameter, arange(x.shape[axis]) // block_size, axis)
    return ops.reshape(parameter, [x.shape[axis]] + [1] * (x.ndim - 1 - axis))


def _centred(x: Tensor, zero: Tensor, axis: int, block_size: int = 0) -> Tensor:
    return x if zero is None else x - _spread(zero, x, axis, block_size)


@op("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    result_type: str,
) -> Tensor:
    y = ops.round(converted(x, "float32") / _spread(scale, x, axis, block_size))
    y = y if zero is None else y + _spread(zero, x, axis, block_size)
    return ops.clip_by_value(y, np.iinfo(result_type).min, np.iinfo(result_type).max)


@op("DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    steps = converted(_centred(x, zero, axis, block_size), "float32")
    return steps * _spread(scale, x, axis, block_size)


@op("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor = None, b_zero: Tensor = None) -> Tensor:
    a = a - a_zero if a_zero is not None and a_zero.ndim > 1 else _centred(a, a_zero, -2)
    return ops.matmul(a, b if b_zero is None else b - b_zero)
