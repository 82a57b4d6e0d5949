"""asin, acos, atan and atan2, by identities that lead to an interval around zero."""

from __future__ import annotations

import math

from gradloom.compiler.codegen.math.constants import ASIN, ATAN, HALF_PI
from gradloom.compiler.codegen.math.formula import (
    Mask,
    Real,
    copysign,
    mul_add,
    odd_polynomial,
    polynomial,
    sqrt,
    where,
)


def asin(x: Real) -> Real:
    is_small, angle = _reduced_arcsine(abs(x))
    return copysign(where(is_small, angle, _complement(2 * angle)), x)


def acos(x: Real) -> Real:
    is_small, angle = _reduced_arcsine(abs(x))
    doubled = 2 * angle
    near_ends = where(x < 0, math.pi - doubled, doubled)
    return where(is_small, _complement(copysign(angle, x)), near_ends)


def atan(x: Real) -> Real:
    return copysign(_angle_in_first_quadrant(abs(x), x.like(1)), x)


def atan2(y: Real, x: Real) -> Real:
    rise, run = abs(y), abs(x)
    # Two zeros lie on the axis, and two infinities on the diagonal.
    is_tie = rise.equals(run)
    tied_rise = where(rise > 0, x.like(1), 0)
    angle = _angle_in_first_quadrant(where(is_tie, tied_rise, rise), where(is_tie, x.like(1), run))
    return copysign(where(x.bits() < 0, math.pi - angle, angle), y)


def _reduced_arcsine(x: Real) -> tuple[Mask, Real]:
    """Where x is below 1/2; and asin x there, but elsewhere acos(x) / 2."""
    is_small = x < 0.5
    square = where(is_small, x * x, mul_add(x, -0.5, 0.5))
    sine = where(is_small, x, sqrt(square))
    return is_small, mul_add(sine * square, polynomial(square, ASIN), sine)


def _angle_in_first_quadrant(rise: Real, run: Real) -> Real:
    is_steep = rise > run
    angle = odd_polynomial(where(is_steep, run, rise) / where(is_steep, rise, run), ATAN)
    return where(is_steep, _complement(angle), angle)


def _complement(angle: Real) -> Real:
    high, low, _ = angle.pick(HALF_PI)
    return (high - angle) + low
