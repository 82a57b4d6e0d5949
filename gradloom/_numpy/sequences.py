"""Differences, integrals, interpolation and convolution along an axis."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gradloom import ops
from gradloom._numpy import elementwise
from gradloom._numpy.dispatch import covers
from gradloom._numpy.operands import (
    Axes,
    Operand,
    as_floats,
    axes_of,
    axis_of,
    in_type_of,
    is_exactly,
    known,
    on_axis,
    part,
    upper_bound,
)
from gradloom._numpy.reductions import loom
from gradloom._values.sizes import unwrapped_shape
from gradloom.compiler.frontend.requirements import require_equal
from gradloom.dsl.diagnostics import Error


@covers("diff", as_is=True)
def diff(
    a: Operand,
    n: int = 1,
    axis: int = -1,
    prepend: Operand | None = None,
    append: Operand | None = None,
) -> Operand:
    if known("n", n) < 0:
        raise Error(f"`n` cannot be negative, got {n}")
    axis = axis_of(axis, a.ndim)
    layer = [*a.shape[:axis], 1, *a.shape[axis + 1 :]]
    pieces = [
        x if x.ndim else ops.broadcast_to(x, layer) for x in (prepend, a, append) if x is not None
    ]
    a = ops.concat(pieces, axis) if n else a
    for _ in range(n):
        later, earlier = part(a, axis, 1), part(a, axis, None, -1)
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@covers("ediff1d")
def ediff1d(
    ary: Operand, to_end: Operand | None = None, to_begin: Operand | None = None
) -> Operand:
    pieces = [x for x in (to_begin, diff(ary.ravel()), to_end) if x is not None]
    return np.concatenate([in_type_of(x, ary) for x in pieces], None)


@covers("gradient")
def gradient(f: Operand, *varargs: Operand, axis: Axes = None, edge_order: int = 1) -> Any:
    axes, spacings = axes_of(axis, f.ndim), list(varargs) or [1.0]
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise Error("it takes one spacing, or one for each axis, and an `edge_order` of 1 or 2")
    (f,) = as_floats(f)
    slopes = [
        np.moveaxis(_slopes(np.moveaxis(f, k, -1), spacing, edge_order), -1, k)
        for k, spacing in zip(axes, spacings)
    ]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slopes(f: Operand, spacing: Any, edge_order: int) -> Operand:
    """Those of the parabola through each point and its neighbours."""
    if isinstance(f.shape[-1], int) and f.shape[-1] <= edge_order:
        raise Error(f"an axis needs at least {edge_order + 1} elements, but has {f.shape[-1]}")
    steps = (
        np.diff(spacing) if np.ndim(spacing) else np.full_like(f, spacing, shape=f.shape[-1] - 1)
    )
    chords = np.diff(f) / steps
    left, right = chords[..., :-1], chords[..., 1:]
    bends = (right - left) / (steps[:-1] + steps[1:])
    inner = (f[..., 2:] - f[..., :-2]) / (2 * steps[1:])  # with even steps, the point has no part
    if np.ndim(spacing):
        inner = ops.where(np.all(steps == steps[0]), inner, left + bends * steps[:-1])
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * steps[0], last + bends[..., -1:] * steps[-1]
    return in_type_of(ops.concat([first, inner, last], -1), f)


@covers("trapezoid")
def trapezoid(y: Operand, x: Operand | None = None, dx: Any = 1.0, axis: int = -1) -> Operand:
    axis = axis_of(axis, y.ndim)
    if x is not None:
        dx = on_axis(diff(x), axis, y.ndim) if x.ndim == 1 else diff(x, axis=axis - y.ndim)
    return np.sum(dx * (part(y, axis, 1) + part(y, axis, None, -1)) / 2.0, axis)


@covers("unwrap")
def unwrap(p: Operand, discont: Any = None, axis: int = -1, *, period: Any = math.tau) -> Operand:
    axis, half = axis_of(axis, p.ndim), period / 2
    jumps = diff(p, axis=axis, prepend=part(p, axis, 0, 1))
    wrapped = (jumps + half) % period - half
    wrapped = ops.where((wrapped == -half) & (jumps > 0), half, wrapped)
    is_small = abs(jumps) < (half if discont is None else discont)
    return p + np.cumsum(ops.where(is_small, 0, wrapped - jumps), axis)


@covers("interp")
def interp(
    x: Operand, xp: Operand, fp: Operand, left: Any = None, right: Any = None, period: Any = None
) -> Operand:
    problem = "`xp` and `fp` must be vectors of one length, and not empty"
    are_alike = require_equal(unwrapped_shape(xp.shape), unwrapped_shape(fp.shape), problem)
    if not are_alike or xp.ndim != 1 or is_exactly(xp.size, 0):
        raise Error(problem)
    x, xp, fp = as_floats(x, xp, fp)
    if period is not None:
        period, left, right = abs(period), None, None
        order = np.argsort(xp % period)
        x, xp, fp = x % period, (xp % period)[order], np.pad(fp[order], 1, "wrap")
        xp = ops.concat([xp[-1:] - period, xp, xp[:1] + period])
    above = np.minimum(np.maximum(np.searchsorted(xp, x, "right"), 1), xp.size - 1)
    below = np.maximum(above - 1, 0)
    inside = elementwise.loom.on_chord(x, xp[below], xp[above], fp[below], fp[above])
    ends = [fp[0] if left is None else left, fp[-1] if right is None else right]
    return np.select([x < xp[0], x > xp[-1]], ends, inside)


def _stretch(mode: str, a: Operand, v: Operand, is_late: bool) -> tuple[Any, Any]:
    """Where a mode starts in the full convolution, and its length."""
    if a.ndim != 1 or v.ndim != 1 or is_exactly(a.size, 0) or is_exactly(v.size, 0):
        raise Error(f"it takes two vectors with elements, got {list(a.shape)} and {list(v.shape)}")
    if mode == "full":
        return 0, a.size + v.size - 1
    short, long = (v.size, a.size) if a.size >= v.size else (a.size, v.size)
    if mode not in ("same", "valid"):
        raise Error(f"`mode` must be 'full', 'same' or 'valid', got {mode!r}")
    return ((short - 1 + is_late) // 2, long) if mode == "same" else (short - 1, long - short + 1)


def _convolved(a: Operand, v: Operand, start: Any, length: Any) -> Operand:
    """The sum runs over the shorter, as far as their sizes tell."""
    v, a = sorted([v, a], key=lambda x: upper_bound(x.size))
    return loom.convolve(a, v, start, length)


@covers("convolve")
def convolve(a: Operand, v: Operand, mode: str = "full") -> Operand:
    a, v = np.atleast_1d(a, v)
    return _convolved(a, v, *_stretch(mode, a, v, False))


@covers("correlate")
def correlate(a: Operand, v: Operand, mode: str = "valid") -> Operand:
    return _convolved(a, v[::-1], *_stretch(mode, a, v, mode == "same" and a.size < v.size))
