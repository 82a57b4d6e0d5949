"""Convolutions and pools. PyTorch gets its inputs channels-last, where it is fastest."""

from collections.abc import Mapping
from functools import reduce

from benchmarks.row import (
    CHANNELS_LAST,
    TORCH_DEPTHWISE_FILTER,
    TORCH_FILTER,
    Function,
    Layout,
    Shape,
    Tensor,
)
from benchmarks.sets.ops.case import Case, F, Input, floats, torch

CHANNELS_LAST_3D = Layout(axes=(0, 4, 1, 2, 3))
TORCH_FILTER_3D = Layout(axes=(4, 3, 0, 1, 2), memory=(4, 0, 1, 2, 3))

IMAGE, HALF_IMAGE = (8, 56, 56, 64), (8, 28, 28, 64)
VOLUME, HALF_VOLUME = (2, 16, 32, 32, 32), (2, 8, 16, 16, 32)
PLANAR = (8, 64, 28, 28)
SAME = {"strides": 1, "pad": "same"}
HALVING = {"strides": 2, "pad": "valid"}
DEPTHWISE = floats((3, 3, 64, 1), layout=TORCH_DEPTHWISE_FILTER)


def image(shape: Shape) -> Input:
    return floats(shape, layout=CHANNELS_LAST if len(shape) == 4 else CHANNELS_LAST_3D)


def kernel(*shape: int) -> Input:
    return floats(shape, layout=TORCH_FILTER if len(shape) == 4 else TORCH_FILTER_3D)


def windowed(
    op: str,
    inputs: dict[str, Input],
    theirs: Function,
    attributes: Mapping[str, object],
    result: Shape,
    variant: str = "",
) -> Case:
    return Case(op, inputs, theirs, attributes, [result], image(result).layout, variant)


def conv(x: Tensor, filter: Tensor) -> Tensor:
    return F.conv2d(x, filter, padding=1)


def depthwise(x: Tensor, filter: Tensor) -> Tensor:
    return F.conv2d(x, filter, padding=1, groups=64)


def depthwise_input_gradient(dy: Tensor, filter: Tensor) -> Tensor:
    return F.conv_transpose2d(dy, filter, padding=1, groups=64)


def depthwise_filter_gradient(x: Tensor, dy: Tensor) -> Tensor:
    return torch.nn.grad.conv2d_weight(x, (64, 1, 3, 3), dy, padding=1, groups=64)


def dilation(x: Tensor, filter: Tensor) -> Tensor:
    """PyTorch has no such op."""
    taps = (x[:, i : 26 + i, j : 26 + j] + filter[i, j] for i in range(3) for j in range(3))
    return reduce(torch.maximum, taps)


CONVOLUTIONS = [
    windowed(
        "conv2d", {"x": image(HALF_IMAGE), "filter": kernel(3, 3, 64, 64)}, conv, SAME, HALF_IMAGE
    ),
    windowed(
        "conv2d",
        {"x": image((4, 112, 112, 3)), "filter": kernel(7, 7, 3, 32)},
        lambda x, filter: F.conv2d(x, filter, stride=2, padding=3),
        {"strides": 2, "pad": 3},
        (4, 56, 56, 32),
        "7x7 from 3 channels",
    ),
    Case(
        "conv2d",
        {"x": floats(PLANAR), "filter": kernel(3, 3, 64, 64)},
        conv,
        SAME | {"data_format": "NCHW"},
        variant="NCHW",
    ),
    windowed(
        "conv2d_transpose",
        {"x": image(HALF_IMAGE), "filter": kernel(2, 2, 64, 64)},
        lambda x, filter: F.conv_transpose2d(x, filter, stride=2),
        HALVING | {"output_shape": IMAGE},
        IMAGE,
    ),
    windowed(
        "conv3d",
        {"x": image(HALF_VOLUME), "filter": kernel(3, 3, 3, 32, 32)},
        lambda x, filter: F.conv3d(x, filter, padding=1),
        SAME,
        HALF_VOLUME,
    ),
    windowed(
        "conv3d_transpose",
        {"x": image(HALF_VOLUME), "filter": kernel(2, 2, 2, 32, 32)},
        lambda x, filter: F.conv_transpose3d(x, filter, stride=2),
        HALVING | {"output_shape": VOLUME},
        VOLUME,
    ),
    windowed("depthwise_conv2d", {"x": image(IMAGE), "filter": DEPTHWISE}, depthwise, SAME, IMAGE),
    Case(
        "depthwise_conv2d",
        {"x": floats(PLANAR), "filter": DEPTHWISE},
        depthwise,
        SAME | {"data_format": "NCHW"},
        variant="NCHW",
    ),
    windowed(
        "depthwise_conv2d_native_backprop_input",
        {"dy": image(HALF_IMAGE), "filter": DEPTHWISE},
        depthwise_input_gradient,
        SAME | {"x_shape": HALF_IMAGE},
        HALF_IMAGE,
    ),
    Case(
        "depthwise_conv2d_native_backprop_filter",
        {"x": image(HALF_IMAGE), "dy": image(HALF_IMAGE)},
        depthwise_filter_gradient,
        SAME | {"filter_shape": DEPTHWISE.shape},
        [DEPTHWISE.shape],
        DEPTHWISE.layout,
    ),
    windowed(
        "separable_conv2d",
        {
            "x": image(IMAGE),
            "depthwise_filter": DEPTHWISE,
            "pointwise_filter": kernel(1, 1, 64, 64),
        },
        lambda x, filter, pointwise: F.conv2d(depthwise(x, filter), pointwise),
        SAME,
        IMAGE,
    ),
    Case(
        "dilation2d",
        {"x": floats(HALF_IMAGE), "filter": floats((3, 3, 64))},
        dilation,
        {"strides": 1, "pad": "valid"},
        [(8, 26, 26, 64)],
    ),
]
TILING = HALVING | {"filter_size": 2}
OVERLAPPING = {"filter_size": 3, "strides": 2, "pad": 1}
POOLS = [
    windowed(
        "max_pool", {"x": image(IMAGE)}, lambda x: F.max_pool2d(x, 2), TILING, HALF_IMAGE, "2x2"
    ),
    windowed(
        "max_pool",
        {"x": image(IMAGE)},
        lambda x: F.max_pool2d(x, 3, 2, 1),
        OVERLAPPING,
        HALF_IMAGE,
        "3x3",
    ),
    windowed(
        "avg_pool", {"x": image(IMAGE)}, lambda x: F.avg_pool2d(x, 2), TILING, HALF_IMAGE, "2x2"
    ),
    windowed(
        "avg_pool",
        {"x": image(IMAGE)},
        lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        OVERLAPPING,
        HALF_IMAGE,
        "3x3",
    ),
    windowed("max_pool3d", {"x": image(VOLUME)}, lambda x: F.max_pool3d(x, 2), TILING, HALF_VOLUME),
    windowed("avg_pool3d", {"x": image(VOLUME)}, lambda x: F.avg_pool3d(x, 2), TILING, HALF_VOLUME),
]
CASES = [*CONVOLUTIONS, *POOLS]
