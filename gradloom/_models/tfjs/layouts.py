"""Where the channels are. The library's windows want them last."""

from __future__ import annotations

from gradloom._models.shapes import Tensor, ops

CHANNELS_FIRST = ("NCHW", "NCDHW", "channels_first")
CHANNELS_LAST = ("NHWC", "NDHWC", "channels_last")


def to_last(x: Tensor, data_format: str) -> Tensor:
    return ops.transpose(x, [0, *range(2, x.ndim), 1]) if data_format in CHANNELS_FIRST else x


def from_last(x: Tensor, data_format: str) -> Tensor:
    order = [0, x.ndim - 1, *range(1, x.ndim - 1)]
    return ops.transpose(x, order) if data_format in CHANNELS_FIRST else x
