"""Reductions, running totals, and the largest elements."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gradloom._api.modules import LoomFile
from gradloom._models.axes import axis_key, axis_of
from gradloom._models.onnx.elementwise import div
from gradloom._models.onnx.table import op
from gradloom._models.shapes import Tensor, ops
from gradloom._models.size_tensors import tensor_of
from gradloom._models.sizes import at_most

loom = LoomFile("_models/onnx/reductions.loom")

Reduction = Callable[[Tensor, list[int], bool], Tensor]


def _mean(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    if x.dtype.kind == "f":
        return ops.mean(x, axes, keep)
    count = math.prod(x.shape[axis] for axis in axes)
    return div(ops.sum(ops.cast(x, "int64"), axes, keep), tensor_of(count))


def _real(x: Tensor) -> Tensor:
    return x if x.dtype.kind == "f" else ops.cast(x, "float64")


_REDUCTIONS: dict[str, Reduction] = {
    "Sum": ops.sum,
    "Prod": ops.prod,
    "Max": ops.max,
    "Min": ops.min,
    "Mean": _mean,
    "L1": lambda x, *how: ops.sum(ops.abs(x), *how),
    "L2": lambda x, *how: ops.sqrt(ops.sum(_real(x) ** 2, *how)),
    "SumSquare": lambda x, *how: ops.sum(x * x, *how),
    "LogSum": lambda x, *how: ops.log(ops.sum(_real(x), *how)),
    "LogSumExp": lambda x, *how: ops.log_sum_exp(_real(x), *how),
}


def _enter_reduction(name: str, reduction: Reduction) -> None:
    @op(f"Reduce{name}", static=["axes"])
    def reduce(
        x: Tensor,
        axes: list[int] | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
        result_type: str,
    ) -> Tensor:
        if axes is None or not len(axes):
            axes = [] if noop_with_empty_axes else list(range(x.ndim))
        y = reduction(x, sorted({axis_of(axis, x.ndim) for axis in axes}), bool(keepdims))
        if not at_most(1, x.size) and "int" in result_type and result_type != "uint64":
            # The extreme of nothing is a limit of the narrow type, and not of that which holds it.
            return ops.clip_by_value(y, np.iinfo(result_type).min, np.iinfo(result_type).max)
        return y


def _enter_search(name: str, first: Callable[[Tensor, int], Tensor]) -> None:
    @op(name)
    def search(
        x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        axis = axis_of(axis, x.ndim)
        if select_last_index:
            place = x.shape[axis] - 1 - first(x[axis_key(axis, slice(None, None, -1))], axis)
        else:
            place = first(x, axis)
        return ops.expand_dims(place, axis) if keepdims else place


def _enter_running(name: str, running: Callable[..., Tensor]) -> None:
    @op(name, static=["axis"])
    def accumulate(x: Tensor, axis: int, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        return running(x, np.asarray(axis).item(), bool(exclusive), bool(reverse))


for name, reduction in _REDUCTIONS.items():
    _enter_reduction(name, reduction)
_enter_search("ArgMax", ops.arg_max)
_enter_search("ArgMin", ops.arg_min)
_enter_running("CumSum", ops.cumsum)
_enter_running("CumProd", ops.cumprod)


@op("LogCumSumExp")
def log_cumsum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    return loom.log_cumsum_exp(x, axis)


@op("TopK", static=["k"])
def top_k(
    x: Tensor, k: int | list[int], *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> Tensor:
    """Without `sorted` the order is free, so the sorted one does."""
    count = k[0] if isinstance(k, list) and len(k) == 1 else k
    return ops.top_k(x, count, axis, bool(largest))
