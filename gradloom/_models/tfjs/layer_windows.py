"""Convolutions and pools, of one to three spatial axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gradloom._models import winograd
from gradloom._models.shapes import Tensor, ops
from gradloom._models.tfjs.keras_activations import ACTIVATIONS
from gradloom._models.tfjs.layer_table import layer, per_axis, require_rank, require_shapes
from gradloom._models.tfjs.layouts import from_last, to_last
from gradloom.dsl.diagnostics import Error

Sizes = int | Sequence[int]


def _padding(padding: str) -> str:
    if padding not in ("same", "valid"):
        raise Error(f"the padding {padding!r} is not supported")
    return padding


def _finish(y: Tensor, bias: Tensor, activation: str, data_format: str) -> Tensor:
    require_shapes(bias=(bias, y.shape[-1:]))
    return ACTIVATIONS[activation](from_last(y if bias is None else y + bias, data_format))


def _convolution(rank: int) -> Callable[..., Tensor]:
    """Plain with a `kernel`, depthwise with a `depthwise_kernel`, or separable with two."""

    def convolution(
        x: Tensor,
        *,
        kernel: Tensor = None,
        depthwise_kernel: Tensor = None,
        pointwise_kernel: Tensor = None,
        bias: Tensor = None,
        filters: int = 0,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: str = "valid",
        dilation_rate: Sizes = 1,
        groups: int = 1,
        depth_multiplier: int = 1,
        data_format: str = "channels_last",
        activation: str = "linear",
    ) -> Tensor:
        require_rank(x, rank + 2)
        x = to_last(x, data_format)
        window, steps, gaps = (per_axis(o, rank) for o in (kernel_size, strides, dilation_rate))
        channels = x.shape[-1]
        require_shapes(
            kernel=(kernel, [*window, channels // groups, filters]),
            depthwise_kernel=(depthwise_kernel, [*window, channels, depth_multiplier]),
            pointwise_kernel=(
                pointwise_kernel,
                [*[1] * rank, channels * depth_multiplier, filters],
            ),
        )
        if kernel is None:
            kernel, groups = ops.reshape(depthwise_kernel, [*window, 1, -1]), channels
        is_causal = padding == "causal" and rank == 1
        pad: Any = [[(window[0] - 1) * gaps[0], 0]] if is_causal else _padding(padding)
        y = winograd.conv(x, kernel, steps, pad, gaps, groups)
        if pointwise_kernel is not None:
            y = ops.conv(y, pointwise_kernel)
        return _finish(y, bias, activation, data_format)

    return convolution


def _transposed_convolution(rank: int) -> Callable[..., Tensor]:
    def transposed_convolution(
        x: Tensor,
        *,
        kernel: Tensor,
        bias: Tensor = None,
        filters: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: str = "valid",
        dilation_rate: Sizes = 1,
        groups: int = 1,
        data_format: str = "channels_last",
        activation: str = "linear",
    ) -> Tensor:
        require_rank(x, rank + 2)
        if groups != 1:
            raise Error("groups are not supported here")
        x = to_last(x, data_format)
        window, steps, gaps = (per_axis(o, rank) for o in (kernel_size, strides, dilation_rate))
        require_shapes(kernel=(kernel, [*window, filters, x.shape[-1]]))
        sizes = [
            size * step + (max((taps - 1) * gap + 1 - step, 0) if padding == "valid" else 0)
            for size, taps, step, gap in zip(x.shape[1:], window, steps, gaps)
        ]
        y = ops.conv_transpose(x, kernel, steps, _padding(padding), gaps, output_size=sizes)
        return _finish(y, bias, activation, data_format)

    return transposed_convolution


def _pool(name: str, rank: int) -> Callable[..., Tensor]:
    def pool(
        x: Tensor,
        *,
        pool_size: Sizes = 2,
        strides: Sizes | None = None,
        padding: str = "valid",
        data_format: str = "channels_last",
    ) -> Tensor:
        require_rank(x, rank + 2)
        x, pad = to_last(x, data_format), _padding(padding)
        window, steps = per_axis(pool_size, rank), per_axis(strides or pool_size, rank)
        op = getattr(ops, f"{name}3d" if rank == 3 else name)
        if rank == 1:
            return from_last(op(x[:, None], [1, *window], [1, *steps], pad)[:, 0], data_format)
        return from_last(op(x, window, steps, pad), data_format)

    return pool


def _global_pool(name: str, rank: int) -> Callable[..., Tensor]:
    def pool(x: Tensor, *, data_format: str = "channels_last", keepdims: bool = False) -> Tensor:
        require_rank(x, rank + 2)
        first = 2 if data_format == "channels_first" else 1
        return getattr(ops, name)(x, list(range(first, first + rank)), keepdims)

    return pool


for _rank in (1, 2, 3):
    layer(f"Conv{_rank}D", weights=["kernel", "bias"])(_convolution(_rank))
    layer(f"Conv{_rank}DTranspose", weights=["kernel", "bias"])(_transposed_convolution(_rank))
    layer(f"MaxPooling{_rank}D")(_pool("max_pool", _rank))
    layer(f"AveragePooling{_rank}D")(_pool("avg_pool", _rank))
    layer(f"GlobalMaxPooling{_rank}D")(_global_pool("max", _rank))
    layer(f"GlobalAveragePooling{_rank}D")(_global_pool("mean", _rank))
for _rank in (1, 2):
    layer(f"DepthwiseConv{_rank}D", weights=["depthwise_kernel", "bias"])(_convolution(_rank))
    layer(f"SeparableConv{_rank}D", weights=["depthwise_kernel", "pointwise_kernel", "bias"])(
        _convolution(_rank)
    )
