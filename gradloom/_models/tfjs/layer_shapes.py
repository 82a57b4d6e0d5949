"""Layers that reshape, pad, crop and enlarge."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from gradloom._models.shapes import Tensor, ops
from gradloom._models.tfjs.layer_table import layer, per_axis, require_rank
from gradloom._models.tfjs.layouts import from_last, to_last
from gradloom._models.tfjs.table import loom
from gradloom.dsl.diagnostics import Error


@layer("Flatten")
def flatten(x: Tensor, *, data_format: str = "channels_last") -> Tensor:
    ordered = to_last(x, data_format) if x.ndim > 2 else x
    return ops.reshape(ordered, [x.shape[0], math.prod(x.shape[1:])])


@layer("Reshape")
def reshape(x: Tensor, *, target_shape: Sequence[int | None]) -> Tensor:
    return ops.reshape(x, [x.shape[0], *(-1 if size is None else size for size in target_shape)])


@layer("Permute")
def permute(x: Tensor, *, dims: Sequence[int]) -> Tensor:
    return ops.transpose(x, [0, *dims])


@layer("RepeatVector")
def repeat_vector(x: Tensor, *, n: int) -> Tensor:
    require_rank(x, 2)
    return ops.tile(x[:, None], [1, n, 1])


def _margins(option: Any, rank: int) -> list[list[int]]:
    """A `[before, after]` for each spatial axis. One number stands for both."""
    by_axis = [option] * rank if isinstance(option, int) or rank == 1 else option
    margins = [[pair, pair] if isinstance(pair, int) else list(pair) for pair in by_axis]
    if len(margins) != rank or any(len(pair) != 2 or min(pair) < 0 for pair in margins):
        raise Error(f"expected margins for {rank} axes, got {option}")
    return margins


def _zero_padding(rank: int) -> Callable[..., Tensor]:
    def pad(x: Tensor, *, padding: Any = 1, data_format: str = "channels_last") -> Tensor:
        require_rank(x, rank + 2)
        margins = [[0, 0], *_margins(padding, rank), [0, 0]]
        return from_last(ops.pad(to_last(x, data_format), margins), data_format)

    return pad


def _cropping(rank: int) -> Callable[..., Tensor]:
    def crop(x: Tensor, *, cropping: Any, data_format: str = "channels_last") -> Tensor:
        require_rank(x, rank + 2)
        kept = (slice(before, -after or None) for before, after in _margins(cropping, rank))
        return from_last(to_last(x, data_format)[(slice(None), *kept)], data_format)

    return crop


def _upsampling(rank: int) -> Callable[..., Tensor]:
    def upsample(
        x: Tensor,
        *,
        size: int | Sequence[int] = 2,
        interpolation: str = "nearest",
        data_format: str = "channels_last",
        is_keras_3: bool,
    ) -> Tensor:
        require_rank(x, rank + 2)
        x, factors = to_last(x, data_format), per_axis(size, rank)
        sizes = [length * factor for length, factor in zip(x.shape[1:], factors)]
        if interpolation == "bilinear":
            y = ops.resize_bilinear(x, sizes, half_pixel_centers=is_keras_3)
        else:
            y = loom.repeat(x, [1, *factors, 1])
        return from_last(y, data_format)

    return upsample


for _rank in (1, 2, 3):
    layer(f"ZeroPadding{_rank}D")(_zero_padding(_rank))
    layer(f"Cropping{_rank}D")(_cropping(_rank))
    layer(f"UpSampling{_rank}D")(_upsampling(_rank))
