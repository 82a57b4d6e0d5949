"""erf: a short formula for f32, a shorter one with AVX-512, and a longer one for f64."""

from __future__ import annotations

from gradloom.compiler.codegen.math import avx512
from gradloom.compiler.codegen.math.constants import (
    ERF,
    ERF_PIECES,
    ERF_SATURATION,
    ERF_TANGENT,
    LOG_ERFC,
)
from gradloom.compiler.codegen.math.exponential import exp
from gradloom.compiler.codegen.math.formula import Real, copysign, mul_add, polynomial, sqrt, where


def erf(x: Real) -> Real:
    (saturation,) = x.pick(ERF_SATURATION)
    if x.format.width == 64:
        return _erf_by_exp(x, saturation)
    if avx512.is_available(x):
        return _erf_by_table(x, saturation)
    return _erf_by_tangent(x, saturation)


def _erf_by_table(x: Real, saturation: float) -> Real:
    """A quartic around the nearest multiple of a step, with coefficients held in registers."""
    table, size = x.pick(ERF_PIECES), avx512.table_size(x)
    step = saturation / size
    magnitude = abs(x).at_most(saturation - step)
    rounder = x.format.rounder * step
    shifted = magnitude + rounder
    index, offset = shifted.bits(), magnitude - (shifted - rounder)
    *lower, total = (avx512.look_up(table[i : i + size], index) for i in range(0, len(table), size))
    for coefficient in reversed(lower):
        total = mul_add(total, offset, coefficient)
    return copysign(total, x)


def _erf_by_tangent(x: Real, saturation: float) -> Real:
    """erf as the sine of an angle, whose tangent one odd polynomial fits over the whole range.

    The fit may be loose where the tangent is large, and the quotient can never pass 1.
    """
    x = x.at_least(-saturation).at_most(saturation)
    tangent = mul_add(x, polynomial(x * x, ERF_TANGENT), x)
    return tangent / sqrt(mul_add(tangent, tangent, 1))


def _erf_by_exp(x: Real, saturation: float) -> Real:
    """An odd polynomial up to 1, and beyond that, one less the exponential of a polynomial."""
    magnitude = abs(x).at_most(saturation)
    near = mul_add(magnitude, polynomial(magnitude * magnitude, ERF), magnitude)
    # The clamp keeps unused lanes inside the fit, where exp cannot underflow slowly.
    far = 1 - exp(polynomial(magnitude.at_least(1) - 1, LOG_ERFC))
    return copysign(where(magnitude < 1, near, far), x)
