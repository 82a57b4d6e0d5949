"""Means, spreads, quantiles, correlations and counts."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gradloom import ops
from gradloom._numpy import elementwise
from gradloom._numpy.dispatch import covers
from gradloom._numpy.operands import (
    Axes,
    Operand,
    as_float,
    as_floats,
    as_operand,
    axes_of,
    in_type,
    in_type_of,
    is_exactly,
    is_float,
    is_traced,
    known,
)
from gradloom._numpy.reductions import last_axis_for, loom, masked
from gradloom.dsl.diagnostics import Error


def _count(a: Operand, axis: Axes, keepdims: bool, where: Any) -> Operand:
    return np.sum(masked(ops.ones_like(a), where, 0), axis, keepdims=keepdims)


@covers("mean")
def mean(
    a: Operand, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Operand:
    a = in_type(a, dtype)
    if where is True:
        return in_type(ops.mean(a, axes_of(axis, a.ndim), bool(keepdims)), dtype)
    total = np.sum(a, axis, keepdims=keepdims, where=where)
    return in_type(total / _count(a, axis, keepdims, where), dtype)


@covers("var")
def var(
    a: Operand,
    axis: Axes = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Operand | None = None,
    correction: Any = None,
) -> Operand:
    a, ddof = in_type(a, dtype), ddof if correction is None else correction
    axes, ddof = axes_of(axis, a.ndim), as_operand(float(known("ddof", ddof)))
    if where is True and mean is None:
        count = as_operand(math.prod(a.shape[k] for k in axes))
        variance = ops.moments(a, axes, bool(keepdims))[1]
        return in_type(variance * (count / ops.maximum(count - ddof, 0)), dtype)
    a = as_float(a)
    mean = np.mean(a, axes, keepdims=True, where=where) if mean is None else mean
    squares = np.sum(masked(a - mean, where, 0) ** 2, axes, keepdims=keepdims)
    freedom = _count(a, axes, keepdims, where) - ddof
    variance = squares / ops.where(freedom > 0, freedom, 1)  # so no NaN goes into a gradient
    return in_type(ops.where(freedom > 0, variance, ops.stop_gradient(squares) * math.inf), dtype)


@covers("std")
def std(a: Operand, *args: Any, **kwargs: Any) -> Operand:
    return elementwise.loom.root(np.var(a, *args, **kwargs))


def _of_numbers(function: Callable[..., Any], a: Operand, *args: Any, **kwargs: Any) -> Operand:
    where = (a == a) & kwargs.pop("where", True)
    result = function(a, *args, **kwargs, where=where)
    if function is np.mean:
        return result
    # Where no degree of freedom is left, these give NaN and not infinity: so does 0 / 0.
    freedom = function(np.zeros_like(a), *args, **(kwargs | {"mean": None}), where=where)
    return ops.where(np.isnan(freedom), math.nan, result)


for _function in (np.mean, np.var, np.std):
    covers(f"nan{_function.__name__}")(partial(_of_numbers, _function))


@covers("average")
def average(
    a: Operand,
    axis: Axes = None,
    weights: Operand | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    if weights is None:
        result, total = a.mean(axis, keepdims=keepdims), _count(as_float(a), axis, keepdims, True)
        return (result, total) if returned else result
    if weights.ndim != a.ndim:
        axes = axes_of(axis, a.ndim)
        weights = np.moveaxis(
            weights[(..., *[None] * (a.ndim - len(axes)))], range(len(axes)), axes
        )
    a, weights = as_floats(a, weights)
    weighted = a * weights
    total = np.sum(np.broadcast_to(weights, weighted.shape), axis, keepdims=keepdims)
    result = weighted.sum(axis, keepdims=keepdims) / total
    return (result, total) if returned else result


# Where each method looks, given the exact place among the sorted values.
_PLACES: dict[str, Callable[[Any], Any]] = {
    "linear": operator.pos,
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
    "midpoint": lambda place: (np.floor(place) + np.ceil(place)) / 2,
}


def _quantile(
    whole: float,
    skips_nans: bool,
    a: Operand,
    q: Any,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Operand:
    if method not in _PLACES:
        raise Error(f"`method` must be one of {', '.join(_PLACES)}; got {method!r}")
    if not is_traced(q) and not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= whole)):
        raise Error(f"`q` must be from 0 to {whole}")
    q, axes = in_type(as_operand(q), np.float64) / whole, axes_of(axis, a.ndim)
    a = as_float(a) if method in ("linear", "midpoint") else a
    ordered = np.sort(last_axis_for(a, axes))
    if is_exactly(ordered.shape[-1], 0):
        ordered = np.full_like(as_float(a), math.nan, shape=[*ordered.shape[:-1], 1])
    count = np.sum(ordered == ordered, -1, keepdims=True) if skips_nans else ordered.shape[-1]
    last = ops.maximum(count - 1, 0)
    place = _PLACES[method](np.clip(q.ravel(), 0, 1) * last)
    place = np.broadcast_to(place, [*ordered.shape[:-1], q.size])
    below = place.astype(int)
    result = np.take_along_axis(ordered, below, -1)
    if is_float(result):
        above = np.take_along_axis(ordered, ops.minimum(below + 1, last), -1)
        share = in_type_of(place - below, result)
        rest, gap = in_type_of(1 - (place - below), result), above - result
        # A step from the nearer end is exact at a tie. Weights take infinities.
        stepped = ops.where(share < 0.5, result + gap * share, above - gap * rest)
        between = ops.where(ops.is_finite(gap), stepped, result * rest + above * share)
        between = ops.where(share == 0, result, between)
        result = ops.where((q.ravel() >= 0) & (q.ravel() <= 1), between, math.nan)
        result = result if skips_nans else ops.where(np.isnan(ordered[..., -1:]), math.nan, result)
    shape = [1 if k in axes else n for k, n in enumerate(a.shape) if keepdims or k not in axes]
    return np.moveaxis(result, -1, 0).reshape([*q.shape, *shape])


def _median(skips_nans: bool, a: Operand, axis: Axes = None, *, keepdims: bool = False) -> Operand:
    return _quantile(1, skips_nans, a, 0.5, axis, keepdims=keepdims)


for _prefix in ("", "nan"):
    covers(f"{_prefix}quantile")(partial(_quantile, 1, bool(_prefix)))
    covers(f"{_prefix}percentile")(partial(_quantile, 100, bool(_prefix)))
    covers(f"{_prefix}median")(partial(_median, bool(_prefix)))


@covers("cov")
def cov(
    m: Operand,
    y: Operand | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Operand | None = None,
    aweights: Operand | None = None,
    *,
    dtype: Any = None,
) -> Operand:
    tables = [x if rowvar else x.T for x in (m, y) if x is not None]
    (rows,) = as_floats(in_type(np.vstack(tables), dtype))
    if rows.ndim > 2:
        raise Error(f"it takes vectors and matrices, got the shape {list(m.shape)}")
    ones = np.ones_like(rows, shape=rows.shape[1])
    scales = ones if aweights is None else aweights * ones
    weights = scales if fweights is None else scales * fweights
    ddof = int(not bias) if ddof is None else ddof
    freedom = weights.sum() - ddof * (weights * scales).sum() / weights.sum()
    centered = rows - np.average(rows, 1, weights, keepdims=True)
    return np.squeeze(centered @ (centered * weights).T / ops.maximum(freedom, 0))


@covers("corrcoef")
def corrcoef(
    x: Operand, y: Operand | None = None, rowvar: bool = True, *, dtype: Any = None
) -> Operand:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    spread = np.sqrt(in_type_of(np.diagonal(covariance), covariance))
    return ops.clip_by_value(covariance / spread[:, None] / spread, -1, 1)


@covers("bincount")
def bincount(x: Any, /, weights: Operand | None = None, minlength: Any = 0) -> Operand:
    if not is_traced(x):
        minlength = max(minlength, int(np.max(x, initial=-1)) + 1)
    elif is_exactly(minlength, 0):
        raise Error(
            "the length of its result would depend on traced values\n"
            "Pass a `minlength` that is above every value."
        )
    x = as_operand(x) * 1
    values = np.ones_like(x, np.int64) if weights is None else as_float(weights)
    return loom.bincount(x, values, minlength)


@covers("histogram")
def histogram(
    a: Operand,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: Operand | None = None,
) -> tuple[Operand, Operand]:
    if isinstance(bins, str):
        raise Error("the number of bins would depend on traced values\nPass a number, or edges.")
    (a,) = as_floats(a.ravel())
    if not is_traced(bins) and not np.ndim(bins):
        if range is None:
            range = (0, 1) if is_exactly(a.size, 0) else (a.min(), a.max())
        low, high = map(as_operand, range)  # Python's numbers are rounded only as edges
        margin = (low == high) * 0.5
        bins = in_type_of(np.linspace(low - margin, high + margin, bins + 1), a)
    a, bounds = as_floats(a, edges := as_operand(bins if is_traced(bins) else np.asarray(bins)))
    count, is_inside = edges.shape[0] - 1, (a >= bounds[0]) & (a <= bounds[-1])
    slots = np.clip(np.searchsorted(bounds, a, "right") - 1, 0, count - 1)
    values = np.ones_like(slots) if weights is None else weights.ravel()
    totals = loom.bincount(slots, ops.where(is_inside, values, 0), count)
    return totals / np.diff(edges) / totals.sum() if density else totals, edges
