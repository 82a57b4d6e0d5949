"""A graph model's convolutions, pools, norms and resizes, and its fused ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gradloom._models import winograd
from gradloom._models.shapes import Tensor, ops
from gradloom._models.tfjs.graph_table import OPS
from gradloom._models.tfjs.layouts import CHANNELS_FIRST, from_last, to_last
from gradloom._models.tfjs.table import loom
from gradloom.dsl.diagnostics import Error

Sizes = Sequence[int]


def _spatial(per_axis: Sequence[Any], data_format: str, neutral: Any = 1) -> list[Any]:
    """An attribute has entries for the batch and the channels too."""
    batch, *rest = per_axis
    if batch != neutral or rest.pop(0 if data_format in CHANNELS_FIRST else -1) != neutral:
        raise Error(f"a window over the batch or the channels is not supported: {list(per_axis)}")
    return rest


def _padding(padding: str, explicit: Sizes, data_format: str) -> Any:
    if padding != "EXPLICIT":
        return padding.lower()
    pairs = [list(pair) for pair in zip(explicit[::2], explicit[1::2], strict=True)]
    return [[0, 0], *_spatial(pairs, data_format, [0, 0]), [0, 0]]


def _epilogue(y: Tensor, operands: Sequence[Tensor], fused: Sequence[str], alpha: float) -> Tensor:
    """The operands are a bias and then the slopes of a PReLU, where those are fused."""
    if len(operands) != (wanted := sum(name in ("BiasAdd", "Prelu") for name in fused)):
        raise Error(f"{list(fused)} takes {wanted} further inputs, got {len(operands)}")
    for name in fused:
        if name == "BiasAdd":
            y = y + operands[0]
        elif name == "Prelu":
            y = ops.prelu(y, operands[-1])
        else:
            y = ops.leaky_relu(y, alpha) if name == "LeakyRelu" else OPS[name].function(y)
    return y


def _dense(x: Tensor, kernel: Tensor, strides: Sizes, pad: Any, dilations: Sizes) -> Tensor:
    return winograd.conv(x, kernel, strides, pad if isinstance(pad, str) else pad[1:-1], dilations)


def _convolution(convolve: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def convolution(
        x: Tensor,
        kernel: Tensor,
        *operands: Tensor,
        strides: Sizes,
        padding: str,
        explicit_paddings: Sizes = (),
        dilations: Sizes = (),
        data_format: str = "NHWC",
        fused_ops: Sequence[str] = (),
        leakyrelu_alpha: float = 0.2,
    ) -> Tensor:
        y = convolve(
            to_last(x, data_format),
            kernel,
            _spatial(strides, data_format),
            _padding(padding, explicit_paddings, data_format),
            dilations=_spatial(dilations or [1] * x.ndim, data_format),
        )
        if data_format in CHANNELS_FIRST and "Prelu" in fused_ops:
            raise Error("a fused PReLU with the channels first is not supported")
        return from_last(_epilogue(y, operands, fused_ops, leakyrelu_alpha), data_format)

    return convolution


def _pool(name: str) -> Callable[..., Tensor]:
    def pool(
        x: Tensor,
        *,
        ksize: Sizes,
        strides: Sizes,
        padding: str,
        explicit_paddings: Sizes = (),
        data_format: str = "NHWC",
    ) -> Tensor:
        window = _spatial(ksize, data_format), _spatial(strides, data_format)
        pad = _padding(padding, explicit_paddings, data_format)
        return from_last(getattr(ops, name)(to_last(x, data_format), *window, pad), data_format)

    return pool


def _resize(name: str) -> Callable[..., Tensor]:
    def resize(
        x: Tensor, size: Sizes, *, align_corners: bool = False, half_pixel_centers: bool = False
    ) -> Tensor:
        return getattr(ops, name)(x, size, align_corners, half_pixel_centers)

    return resize


OPS("Conv2D", "_FusedConv2D", "Conv3D")(_convolution(_dense))
OPS("DepthwiseConv2d", "DepthwiseConv2dNative", "FusedDepthwiseConv2dNative")(
    _convolution(ops.depthwise_conv2d)
)
OPS("MaxPool")(_pool("max_pool"))
OPS("MaxPool3D")(_pool("max_pool3d"))
OPS("AvgPool")(_pool("avg_pool"))
OPS("AvgPool3D")(_pool("avg_pool3d"))
OPS("ResizeBilinear", static=[1])(_resize("resize_bilinear"))
OPS("ResizeNearestNeighbor", static=[1])(_resize("resize_nearest_neighbor"))


@OPS("Conv2DBackpropInput", "Conv3DBackpropInputV2", static=[0])
def transposed_convolution(
    shape: Sizes,
    kernel: Tensor,
    x: Tensor,
    *,
    strides: Sizes,
    padding: str,
    explicit_paddings: Sizes = (),
    dilations: Sizes = (),
    data_format: str = "NHWC",
) -> Tensor:
    if any(dilation != 1 for dilation in dilations):
        raise Error("dilations are not supported here")
    if data_format in CHANNELS_FIRST:
        shape = [shape[0], *shape[2:], shape[1]]
    op = ops.conv2d_transpose if kernel.ndim == 4 else ops.conv3d_transpose
    pad = _padding(padding, explicit_paddings, data_format)
    y = op(to_last(x, data_format), kernel, shape, _spatial(strides, data_format), pad)
    return from_last(y, data_format)


@OPS("Dilation2D")
def dilation(x: Tensor, kernel: Tensor, *, strides: Sizes, rates: Sizes, padding: str) -> Tensor:
    steps, gaps = _spatial(strides, "NHWC"), _spatial(rates, "NHWC")
    return ops.dilation2d(x, kernel, steps, padding.lower(), gaps)


@OPS("_FusedMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *operands: Tensor,
    transpose_a: bool = False,
    transpose_b: bool = False,
    fused_ops: Sequence[str] = (),
    leakyrelu_alpha: float = 0.2,
) -> Tensor:
    product = ops.matmul(a, b, transpose_a, transpose_b)
    return _epilogue(product, operands, fused_ops, leakyrelu_alpha)


@OPS("BiasAdd")
def bias_add(x: Tensor, bias: Tensor, *, data_format: str = "NHWC") -> Tensor:
    return from_last(to_last(x, data_format) + bias, data_format)


@OPS("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-4,
    data_format: str = "NHWC",
    is_training: bool = False,
) -> Tensor:
    x = to_last(x, data_format)
    if is_training:  # how Keras spells a layer norm
        mean, variance = ops.moments(x, list(range(x.ndim - 1)))
    return from_last(ops.batch_norm(x, mean, variance, offset, scale, epsilon), data_format)


@OPS("LRN")
def local_response_norm(
    x: Tensor, *, depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5
) -> Tensor:
    return ops.local_response_normalization(x, depth_radius, bias, alpha, beta)


@OPS("DepthToSpace")
def depth_to_space(x: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    return from_last(loom.depth_to_space(to_last(x, data_format), block_size), data_format)


@OPS("SpaceToDepth")
def space_to_depth(x: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    return from_last(loom.space_to_depth(to_last(x, data_format), block_size), data_format)
