"""Dense layers, embeddings, activations, norms and merges."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from string import ascii_lowercase, ascii_uppercase
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from gradloom._models.shapes import Tensor, ops
from gradloom._models.tfjs.keras_activations import ACTIVATIONS
from gradloom._models.tfjs.layer_table import layer, require_shapes
from gradloom._models.tfjs.table import loom

Axes = int | Sequence[int]


@layer("Dense", weights=["kernel", "bias"], keeps_mask=True)
def dense(
    x: Tensor, *, kernel: Tensor, bias: Tensor = None, units: int, activation: str = "linear"
) -> Tensor:
    require_shapes(kernel=(kernel, [x.shape[-1], units]), bias=(bias, [units]))
    y = ops.matmul(x, kernel)
    return ACTIVATIONS[activation](y if bias is None else y + bias)


@layer("Embedding", weights=["embeddings"])
def embedding(
    ids: Tensor, *, embeddings: Tensor, input_dim: int, output_dim: int, mask_zero: bool = False
) -> Tensor:
    require_shapes(embeddings=(embeddings, [input_dim, output_dim]))
    rows = ops.gather(embeddings, ops.cast(ids, "int32"))
    return (rows, ids != 0) if mask_zero else rows


@layer("Masking")
def masking(x: Tensor, *, mask_value: float = 0) -> Tensor:
    mask = ops.any(x != mask_value, -1)
    return x * mask[..., None], mask


@layer(
    *("Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise", "Identity"),
    *("SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D"),
    keeps_mask=True,
)
def identity(x: Tensor) -> Tensor:
    return x


@layer("ActivityRegularization", keeps_mask=True)
def regularized(x: Tensor, *, l1: float = 0, l2: float = 0) -> Tensor:
    return x


@layer("Rescaling")
def rescaling(x: Tensor, *, scale: Any, offset: Any = 0) -> Tensor:
    return x * np.array(scale, np.float32) + np.array(offset, np.float32)


@layer("Activation", keeps_mask=True)
def activate(x: Tensor, *, activation: str = "linear") -> Tensor:
    return ACTIVATIONS[activation](x)


@layer("ReLU", keeps_mask=True)
def relu(
    x: Tensor, *, max_value: float | None = None, negative_slope: float = 0, threshold: float = 0
) -> Tensor:
    if negative_slope or threshold:
        y = ops.where(x > threshold, x, negative_slope * (x - threshold))
    else:
        y = ops.relu(x)
    return y if max_value is None else ops.clip_by_value(y, -np.inf, max_value)


@layer("LeakyReLU", keeps_mask=True)
def leaky_relu(x: Tensor, *, alpha: float = 0.3, negative_slope: float | None = None) -> Tensor:
    return ops.leaky_relu(x, alpha if negative_slope is None else negative_slope)


@layer("PReLU", weights=["alpha"], keeps_mask=True)
def prelu(x: Tensor, *, alpha: Tensor, shared_axes: Sequence[int] = ()) -> Tensor:
    shape = [1 if axis in shared_axes else x.shape[axis] for axis in range(1, x.ndim)]
    require_shapes(alpha=(alpha, shape))
    return ops.prelu(x, alpha)


@layer("ELU", keeps_mask=True)
def elu(x: Tensor, *, alpha: float = 1) -> Tensor:
    return ops.where(x > 0, x, alpha * ops.elu(x))


@layer("ThresholdedReLU", keeps_mask=True)
def thresholded_relu(x: Tensor, *, theta: float = 1) -> Tensor:
    return x * (x > theta)


@layer("Softmax")
def softmax(x: Tensor, *, axis: Axes = -1) -> Tensor:
    if isinstance(axis, int):
        return ops.softmax(x, axis)
    return ops.exp(x - ops.log_sum_exp(x, axis, True))


def _along(x: Tensor, axis: Axes, **weights: Tensor) -> list[Tensor]:
    """The weights, which cover these axes, in shapes that broadcast against `x`."""
    axes = sorted(normalize_axis_tuple(axis, x.ndim))
    require_shapes(**{role: (w, [x.shape[k] for k in axes]) for role, w in weights.items()})
    shape = [x.shape[k] if k in axes else 1 for k in range(axes[0], x.ndim)]
    return [w if w is None else ops.reshape(w, shape) for w in weights.values()]


@layer(
    "BatchNormalization",
    weights=["gamma", "beta", "moving_mean", "moving_variance"],
    keeps_mask=True,
)
def batch_norm(
    x: Tensor,
    *,
    gamma: Tensor = None,
    beta: Tensor = None,
    moving_mean: Tensor,
    moving_variance: Tensor,
    axis: Axes = -1,
    epsilon: float = 1e-3,
) -> Tensor:
    weights = _along(
        x, axis, moving_mean=moving_mean, moving_variance=moving_variance, beta=beta, gamma=gamma
    )
    return ops.batch_norm(x, *weights, epsilon)


@layer("LayerNormalization", weights=["gamma", "beta"], keeps_mask=True)
def layer_norm(
    x: Tensor, *, gamma: Tensor = None, beta: Tensor = None, axis: Axes = -1, epsilon: float = 1e-3
) -> Tensor:
    gamma, beta = _along(x, axis, gamma=gamma, beta=beta)
    if normalize_axis_tuple(axis, x.ndim) == (x.ndim - 1,):
        return ops.layer_norm(x, gamma, beta, epsilon)
    return ops.batch_norm(x, *ops.moments(x, axis, True), beta, gamma, epsilon)


@layer("GroupNormalization", weights=["gamma", "beta"])
def group_norm(
    x: Tensor,
    *,
    gamma: Tensor = None,
    beta: Tensor = None,
    groups: int = 32,
    axis: int = -1,
    epsilon: float = 1e-3,
) -> Tensor:
    is_first = {1: True, x.ndim - 1: False}[normalize_axis_index(axis, x.ndim)]
    groups = x.shape[axis] if groups == -1 else groups
    return ops.group_norm(x, groups, gamma, beta, epsilon, is_first)


def _merge(combine: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def merge(*xs: Tensor) -> Tensor:
        """One of lower rank gains its axes after the batch."""
        rank = max(x.ndim for x in xs)
        return reduce(combine, (x[(slice(None), *[None] * (rank - x.ndim))] for x in xs))

    return merge


add = layer("Add")(_merge(operator.add))
multiply = layer("Multiply")(_merge(operator.mul))
layer("Maximum")(_merge(ops.maximum))
layer("Minimum")(_merge(ops.minimum))


@layer("Subtract")
def subtract(a: Tensor, b: Tensor) -> Tensor:
    return add(a, -b)


@layer("Average")
def average(*xs: Tensor) -> Tensor:
    return add(*xs) / len(xs)


@layer("Concatenate")
def concatenate(*xs: Tensor, axis: int = -1) -> Tensor:
    return ops.concat(list(xs), axis)


@layer("Dot")
def dot(a: Tensor, b: Tensor, *, axes: Axes, normalize: bool = False) -> Tensor:
    """Contracts an axis of each, for each item of the batch."""
    axes = [axes, axes] if isinstance(axes, int) else axes
    operands, subscripts = [], []
    for x, axis, alphabet in zip((a, b), axes, (ascii_lowercase, ascii_uppercase), strict=True):
        letters = ["z", *alphabet[: x.ndim - 1]]
        letters[axis] = "Z"
        subscripts.append("".join(letters))
        if normalize:
            x = loom.l2_normalize(x, axis)
        operands.append(x)
    kept = "".join(letter for letter in "".join(subscripts) if letter not in "zZ")
    y = ops.einsum(f"{','.join(subscripts)}->z{kept}", operands)
    return y if kept else y[:, None]
