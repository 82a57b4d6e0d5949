"""Quantised tensors: a number is `(code - zero) * scale`.

A product multiplies the codes as they are, so that they stay bytes for the CPU's dot products. What
the zero points add to it is taken off afterwards, which is exact, and costs only sums.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gradloom._models.axes import axis_of, on_axis
from gradloom._models.onnx.creation import arange
from gradloom._models.onnx.element_types import converted
from gradloom._models.onnx.table import op
from gradloom._models.onnx.windows import conv, with_bias
from gradloom._models.shapes import Tensor, constant_value, ops
from gradloom._models.sizes import are_same
from gradloom.dsl.diagnostics import Error

_FEWEST_CHANNELS = 5  # in a group of a convolution, for dot products to gain anything


def _broadcast(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point is for all of `x`, for each place on its axis, or for each block."""
    if are_same([parameter.size], [1]):
        return ops.reshape(parameter, [])
    axis = axis_of(axis, x.ndim)
    if block_size:
        return ops.gather(parameter, arange(x.shape[axis]) // block_size, axis)
    return on_axis(parameter, x.shape[axis], axis, x.ndim)


def _is_zero(zero: Tensor | None) -> bool:
    try:
        return zero is None or not constant_value(zero).any()
    except Error:  # it is computed at run time
        return False


def _centred(x: Tensor, zero: Tensor, axis: int, block_size: int = 0) -> Tensor:
    return x if _is_zero(zero) else x - _broadcast(zero, x, axis, block_size)


def _codes(steps: Tensor, zero: Tensor, dtype: str) -> Tensor:
    """The cast saturates."""
    return ops.cast(ops.round(steps) if zero is None else ops.round(steps) + zero, dtype)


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
    steps = converted(x, "float32") / _broadcast(scale, x, axis, block_size)
    zero = None if zero is None else _broadcast(zero, x, axis, block_size)
    return _codes(steps, zero, result_type)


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
    return steps * _broadcast(scale, x, axis, block_size)


def _by_rows(parameter: Tensor, a: Tensor) -> Tensor:
    return parameter if parameter.ndim > 1 else _broadcast(parameter, a, -2)


@op("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor = None, b_zero: Tensor = None) -> Tensor:
    centred_b = b if _is_zero(b_zero) else b - b_zero
    if 1 in (a.ndim, b.ndim):
        return ops.matmul(a if _is_zero(a_zero) else a - _by_rows(a_zero, a), centred_b)
    y = ops.matmul(a, b)
    if not _is_zero(a_zero):
        y = y - _by_rows(a_zero, a) * ops.sum(centred_b, -2, keep_dims=True)
    return y if _is_zero(b_zero) else y - b_zero * ops.sum(a, -1, keep_dims=True)


@op("QLinearMatMul")
def linear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    *,
    result_type: str,
) -> Tensor:
    total = converted(matmul_integer(a, b, a_zero, b_zero), "float32")
    scale = _by_rows(a_scale, a) * b_scale / _by_rows(y_scale, total)
    return _codes(total * scale, _by_rows(y_zero, total), result_type)


@op("ConvInteger")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor = None,
    w_zero: Tensor = None,
    *,
    group: int = 1,
    **attributes: Any,
) -> Tensor:
    centred_x, centred_w = _centred(x, x_zero, 1), _centred(w, w_zero, 0)
    if w.shape[1] < _FEWEST_CHANNELS:
        return conv(centred_x, centred_w, group=group, **attributes)
    y = conv(x, w, group=group, **attributes)
    if not _is_zero(x_zero):  # for each tap that is not in the padding
        inside = ops.broadcast_to(np.int32(1), [1, 1, *x.shape[2:]])
        taps = conv(inside, ops.sum(centred_w, 1, keep_dims=True), **attributes)
        y = y - ops.reshape(x_zero, []) * taps
    if not _is_zero(w_zero):
        sums = ops.sum(ops.reshape(x, [x.shape[0], group, w.shape[1], *x.shape[2:]]), 2)
        ones = ops.broadcast_to(np.int32(1), [group, 1, *w.shape[2:]])
        windows = conv(sums, ones, group=group, **attributes)
        by_filter = ops.gather(windows, arange(w.shape[0]) // (w.shape[0] // group), 1)
        y = y - _broadcast(w_zero, y, 1) * by_filter
    return y


@op("QLinearConv")
def linear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor = None,
    *,
    result_type: str,
    **attributes: Any,
) -> Tensor:
    total = converted(with_bias(conv_integer(x, w, x_zero, w_zero, **attributes), bias), "float32")
    scale = ops.reshape(x_scale, []) * _broadcast(w_scale, total, 1) / ops.reshape(y_scale, [])
    return _codes(total * scale, ops.reshape(y_zero, []), result_type)
