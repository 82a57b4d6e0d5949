"""New arrays: copies, those made `like` a traced one, ranges, and special matrices."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from gradloom import ops
from gradloom._numpy.dispatch import covers
from gradloom._numpy.operands import (
    Operand,
    as_floats,
    as_operand,
    as_shape,
    broadcast,
    in_type,
    in_type_of,
    is_exactly,
    is_traced,
    is_weak,
    known,
    layouts,
    of_rank,
    on_axis,
    positions,
    stored_as,
)
from gradloom._tracing.aliasing import View
from gradloom._tracing.tracer import Tracer
from gradloom._values.sizes import SymbolicSize
from gradloom.dsl.diagnostics import Error


def _stand_in(x: Any) -> Any:
    """Something of its type. A weak value stands for a Python number."""
    if not isinstance(x, Tracer):
        return x
    return x.dtype.type(0).item() if is_weak(x) else x.dtype


covers("result_type")(lambda *xs: np.result_type(*map(_stand_in, xs)))
covers("common_type")(lambda *xs: np.common_type(*(np.empty(0, x.dtype) for x in xs)))
covers("can_cast")(lambda from_, to, casting="safe": np.can_cast(from_.dtype, to, casting))
covers("iscomplexobj")(lambda x: False)
covers("isrealobj")(lambda x: True)


def _has_type(x: Operand, dtype: Any) -> bool:
    return bool(x.dtype == dtype and not x._cell.array.storage)


@covers("copy", as_is=True)
def copy(a: Operand, order: str = "K") -> Operand:
    result = +a
    result._cell.is_row_major = order == "C" or (order == "K" and a._cell.is_row_major)
    return result


@covers("astype", as_is=True)
def astype(x: Operand, dtype: Any, /, *, copy: bool = True) -> Operand:
    return x if not copy and _has_type(x, dtype) else stored_as(x, dtype)


@covers("array", as_is=True)
def array(
    object: Any, dtype: Any = None, *, copy: bool | None = True, order: Any = "K", ndmin: int = 0
) -> Operand:
    x: Operand
    if not is_traced(object):
        object = np.asarray(object, dtype)
    if not isinstance(object, Tracer):
        x = np.copy(stored_as(as_operand(object), dtype), "C" if order == "K" else order)
    elif copy or (dtype is not None and not _has_type(object, dtype)):
        x = np.copy(stored_as(object, dtype), order)
    elif order in ("K", None) or (order == "C" and object._cell.is_contiguous):
        x = object
    else:
        x = object._viewed(View("an array that was asked for in another order"))
    return of_rank(x, ndmin)


@covers("asarray", "asanyarray", as_is=True)
def asarray(a: Any, dtype: Any = None, order: str = "K", *, copy: bool | None = None) -> Operand:
    return array(a, dtype, copy=copy, order=order or "K")


@covers("ascontiguousarray", as_is=True)
def ascontiguousarray(a: Any, dtype: Any = None) -> Operand:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@covers("full", as_is=True)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Operand:
    filled = ops.broadcast_to(value := array(fill_value, dtype), as_shape(shape))
    return copy(stored_as(filled, value._numpy_type), order)


@covers("full_like", as_is=True)
def full_like(
    a: Operand, fill_value: Operand, dtype: Any = None, order: str = "K", *, shape: Any = None
) -> Operand:
    order = "C" if order == "K" and a._cell.is_contiguous else order
    shape, like = a.shape if shape is None else shape, a._cell.array
    own = like.dtype.numpy if a._numpy_type is None else a._numpy_type
    result = full(shape, as_operand(fill_value), own if dtype is None else dtype, order)
    return copy(in_type_of(result, a), order) if dtype is None and like.is_weak else result


def _filled(value: int, shape: Any, dtype: Any = None, order: str = "C") -> Operand:
    return full(shape, value, float if dtype is None else dtype, order)


def _filled_like(
    value: int, a: Operand, dtype: Any = None, order: str = "K", *, shape: Any = None
) -> Operand:
    return full_like(a, value, dtype, order, shape=shape)


for _name, _value in [("zeros", 0), ("empty", 0), ("ones", 1)]:
    covers(_name, as_is=True)(partial(_filled, _value))
    covers(f"{_name}_like", as_is=True)(partial(_filled_like, _value))


@covers("arange")
def arange(start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None) -> Operand:
    start, stop = (0, start) if stop is None else (start, stop)
    if not any(isinstance(end, SymbolicSize) for end in (start, stop)):
        ends = known("start", start), known("stop", stop), known("step", step)
        return stored_as(as_operand(np.arange(*ends, dtype=dtype)), dtype)
    count = (stop - start + step - 1) // step if step > 0 else (start - stop - step - 1) // -step
    return in_type(start + step * positions(count), np.int64 if dtype is None else dtype)


@covers("linspace")
def linspace(
    start: Operand,
    stop: Operand,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    start, stop = broadcast(*as_floats(start, stop))
    (num,), counts = as_shape(num), on_axis(positions(num), 0, start.ndim + 1)
    gaps = as_operand(num - bool(endpoint))
    points = start + counts * (step := (stop - start) / ops.maximum(gaps, 1))
    if endpoint:
        points = ops.where((counts == num - 1) & (counts > 0), stop, points)
    if dtype is not None and np.dtype(dtype).kind == "i":
        points = ops.floor(points)
    points = in_type(np.moveaxis(points, 0, axis), dtype)
    return (points, ops.where(gaps > 0, step, np.nan)) if retstep else points


@covers("logspace")
def logspace(
    start: Operand, stop: Operand, num: Any = 50, endpoint: bool = True, base: Any = 10.0
) -> Operand:
    start, stop, base = broadcast(start, stop, as_operand(base))
    return base ** linspace(start, stop, num, endpoint)


@covers("geomspace")
def geomspace(start: Operand, stop: Operand, num: Any = 50, endpoint: bool = True) -> Operand:
    shares = linspace(as_operand(0), as_operand(1), num, endpoint)
    start, stop = as_floats(start, stop)
    shares, sign = on_axis(shares, 0, 1 + max(start.ndim, stop.ndim)), np.sign(start)
    return sign * (sign * start) ** (1 - shares) * (sign * stop) ** shares


@covers("meshgrid", as_is=True)
def meshgrid(
    *xi: Operand, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Operand, ...]:
    if indexing not in ("xy", "ij"):
        raise Error(f"`indexing` must be 'xy' or 'ij', got {indexing!r}")
    axes = list(range(len(xi)))
    axes[:2] = axes[:2][:: -1 if indexing == "xy" else 1]
    lines = [np.expand_dims(x.ravel(), [k for k in axes if k != own]) for x, own in zip(xi, axes)]
    return tuple(+x if copy else x for x in (lines if sparse else np.broadcast_arrays(*lines)))


@covers("eye")
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Operand:
    return in_type(positions(N)[:, None] + k == positions(N if M is None else M), dtype or float)


@covers("identity")
def identity(n: Any, dtype: Any = float) -> Operand:
    return eye(n, dtype=dtype)


@covers("tri")
def tri(N: Any, M: Any = None, k: int = 0, dtype: Any = float) -> Operand:
    return _triangle(True, _filled(1, (N, N if M is None else M), dtype), k)


def _triangle(is_lower: bool, m: Operand, k: int = 0) -> Operand:
    square = ops.broadcast_to(m, m.shape * 2) if m.ndim == 1 else m
    return layouts.triangle(square, k, is_lower)


covers("tril")(partial(_triangle, True))
covers("triu")(partial(_triangle, False))


@covers("diag", as_is=True)
def diag(v: Operand, k: int = 0) -> Operand:
    if v.ndim not in (1, 2):
        raise Error(f"it takes a vector or a matrix, got the shape {list(v.shape)}")
    return np.diagonal(v, k) if v.ndim == 2 else layouts.on_diagonal(v, k)


@covers("diagflat")
def diagflat(v: Operand, k: int = 0) -> Operand:
    return diag(v.ravel(), k)


@covers("vander")
def vander(x: Operand, N: int | None = None, increasing: bool = False) -> Operand:
    count = x.shape[0] if N is None else N
    if is_exactly(count, 0):
        return np.zeros_like(x, shape=(x.shape[0], 0))
    factors = np.broadcast_to(x[:, None], (x.shape[0], count - 1))
    powers = np.cumprod(np.pad(factors, ((0, 0), (1, 0)), constant_values=1), 1)
    return powers if increasing else powers[:, ::-1]
