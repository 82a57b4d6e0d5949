"""Norms, and square systems. A singular matrix gives infinities or NaN, where NumPy raises."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gradloom import ops
from gradloom._api.control import fori_loop
from gradloom._numpy import elementwise
from gradloom._numpy.dispatch import covers
from gradloom._numpy.operands import (
    Axes,
    Operand,
    as_float,
    as_floats,
    axes_of,
    in_type,
    is_exactly,
    known,
    of_rank,
    positions,
)
from gradloom._numpy.reductions import loom
from gradloom.dsl.diagnostics import Error


@covers("linalg.norm")
def norm(x: Operand, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Operand:
    axes = axes_of(axis, x.ndim)
    if (ord is None and (axis is None or len(axes) == 2)) or len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise Error(f"a norm is over one axis or two, not {len(axes)}")
    if ord == "fro":
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if ord not in (1, -1, math.inf, -math.inf):
        raise Error(f"of matrices, `ord` must be 'fro', 1, -1, inf or -inf; got {ord!r}")
    sums = vector_norm(x, axis=axes[abs(ord) != 1], keepdims=True, ord=1)
    return vector_norm(sums, axis=axes, keepdims=keepdims, ord=ord * math.inf)


@covers("linalg.vector_norm")
def vector_norm(
    x: Operand, /, *, axis: Axes = None, keepdims: bool = False, ord: Any = 2
) -> Operand:
    if isinstance(known("ord", ord), str):
        raise Error(f"of vectors, `ord` must be a number; got {ord!r}")
    x, ord = as_float(x), float(ord)
    if ord == 0:
        return np.sum(x != 0, axis, x.dtype, keepdims=keepdims)
    sizes = x if ord == 2 else elementwise.loom.magnitude(x)
    if ord == math.inf:
        return sizes.max(axis, keepdims=keepdims, initial=0)
    if ord == -math.inf:
        return sizes.min(axis, keepdims=keepdims)
    total = np.sum(sizes**ord, axis, keepdims=keepdims)
    return elementwise.loom.root(total, ord) if ord > 1 else total ** (1 / ord)


@covers("linalg.matrix_norm")
def matrix_norm(x: Operand, /, *, keepdims: bool = False, ord: Any = "fro") -> Operand:
    return norm(x, ord, (-2, -1), keepdims)


@covers("linalg.cholesky")
def cholesky(a: Operand, /, *, upper: bool = False) -> Operand:
    """It reads one triangle, and has the gradient of a symmetric matrix."""
    a = as_float(a.mT if upper else a)
    zeros = ops.where(ops.is_finite(a), a - ops.stop_gradient(a), 0)  # with the gradient of `a`
    factor = ops.cholesky(ops.stop_gradient(a) + (zeros + zeros.mT) / 2)
    return factor.mT if upper else factor


def _pivoted(a: Operand) -> tuple[Operand, Operand]:
    """The order in which elimination takes the rows, and the sign of that permutation."""
    lines = positions(a.shape[-1])

    def step(k: Operand, state: tuple[Operand, ...]) -> tuple[Operand, ...]:
        a, order, sign = state
        pivot = np.argmax(ops.where(lines >= k, abs(a[..., k]), -1), -1, keepdims=True)
        swap = ops.where(lines == k, pivot, ops.where(lines == pivot, k, lines))
        a = ops.gather(a, swap, -2, a.ndim - 2)
        top = a[..., k, k, None]
        ratios = ops.where((lines > k) & (top != 0), a[..., k] / top, 0)
        rest = a - ratios[..., None] * a[..., k, None, :]
        return rest, np.take_along_axis(order, swap, -1), ops.where(pivot == k, sign, -sign)

    order = np.full_like(a, lines, np.int64, shape=a.shape[:-1])
    state = ops.stop_gradient(a), order, np.ones_like(a, shape=[*a.shape[:-2], 1])
    _, order, sign = state if is_exactly(a.shape[-1], 0) else fori_loop(0, a.shape[-1], step, state)
    return order, sign[..., 0]


def _factored(a: Operand) -> tuple[Operand, Operand, Operand]:
    """The pivots are found first, so that the gradient need not go through the search."""
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise Error(f"it takes square matrices, got the shape {list(a.shape)}")
    order, sign = _pivoted(a := in_type(a, as_float(a).dtype))
    return loom.lu(ops.gather(a, order, -2, a.ndim - 2)), order, sign


@covers("linalg.solve")
def solve(a: Operand, b: Operand) -> Operand:
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    a, b = as_floats(a, b)
    factors, order, _ = _factored(a)
    if b.ndim < 2 or b.shape[-2] != a.shape[-1]:
        raise Error(f"`b` of the shape {list(b.shape)} does not fit `a` of {list(a.shape)}")
    b, order = of_rank(b, a.ndim), of_rank(order[..., None], b.ndim)
    lower = ops.solve_triangular(factors, np.take_along_axis(b, order, -2), True, False, True)
    return ops.solve_triangular(factors, lower)


@covers("linalg.inv")
def inv(a: Operand) -> Operand:
    return solve(a, np.eye(a.shape[-1], dtype=as_float(a).dtype, like=a))


@covers("linalg.det")
def det(a: Operand) -> Operand:
    """Elimination skips a column whose pivot is zero, so the gradient is that of a nudged one."""
    factors, order, sign = _factored(ops.stop_gradient(a))
    a, lines = ops.gather(in_type(a, factors.dtype), order, -2, a.ndim - 2), positions(a.shape[-1])
    is_skipped = (np.linalg.diagonal(factors) == 0) & (lines < a.shape[-1] - 1)
    nudge = 4 * np.finfo(a.dtype).eps * np.max(abs(a), (-2, -1), keepdims=True, initial=0)
    nudges = ops.where(is_skipped[..., None] & (lines == lines[:, None]), nudge, 0)
    pivots = np.linalg.diagonal(loom.lu(a + ops.stop_gradient(nudges)))
    product = sign * in_type(pivots.prod(-1, np.float64), a.dtype)  # a part of it may overflow f32
    return product - ops.stop_gradient(ops.where(is_skipped.any(-1), product, 0))


class SlogdetResult(NamedTuple):
    sign: Operand
    logabsdet: Operand


@covers("linalg.slogdet")
def slogdet(a: Operand) -> SlogdetResult:
    factors, _, sign = _factored(a)
    pivots = np.linalg.diagonal(factors)
    return SlogdetResult(sign * np.sign(pivots).prod(-1), np.log(abs(pivots)).sum(-1))


@covers("linalg.matrix_power", as_is=True)
def matrix_power(a: Operand, n: int) -> Operand:
    if known("n", n) == 0:
        return np.full_like(a, np.eye(a.shape[-1], like=a))
    result = a = inv(a) if n < 0 else a
    for bit in bin(abs(n))[3:]:
        result = result @ result @ a if bit == "1" else result @ result
    return result
