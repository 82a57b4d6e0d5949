"""fmod, by long division in which every step is exact."""

from __future__ import annotations

import math

from gradloom.compiler.codegen.math.control_flow import DoWhile
from gradloom.compiler.codegen.math.double_word import halves
from gradloom.compiler.codegen.math.formula import Real, copysign, mul_add, where
from gradloom.compiler.codegen.math.rounding import floor


def fmod(x: Real, y: Real) -> Real:
    dividend, divisor = abs(x), abs(y)
    start = where((dividend < math.inf) & (divisor > 0), dividend, math.nan)
    loop = DoWhile(x.function, start.value)
    rest = x.like(*loop.state)
    rest = where(rest >= divisor, _short_remainder(rest, _multiple_near(divisor, rest)), rest)
    loop.repeat_if((rest >= divisor).any(), rest.value)
    return copysign(rest, x)


def _multiple_near(divisor: Real, rest: Real) -> Real:
    """The divisor, doubled until the quotient is short enough for `_short_remainder`."""
    format = rest.format
    quotient_bits = format.fraction_bits if rest.target.has_fma else format.fraction_bits // 2
    # Subnormals have no exponent and mantissa to read, until they are scaled up.
    lift = 1 / format.epsilon
    mantissa = where(divisor < 1, divisor * lift, divisor).bits() & format.fraction_mask
    is_lifted = rest < 1
    exponent = where(is_lifted, rest * lift, rest).bits() & format.exponent_mask
    drop = 2.0 ** (1 - quotient_bits)
    multiple = (exponent | mantissa).as_real() * where(is_lifted, rest.like(drop / lift), drop)
    return multiple.at_least(divisor)


def _short_remainder(dividend: Real, divisor: Real) -> Real:
    quotient = floor(dividend / divisor)
    if dividend.target.has_fma:
        rest = mul_add(-quotient, divisor, dividend)
    else:
        high, low = halves(divisor)
        rest = dividend - quotient * high - quotient * low
    # The division may have rounded up to the next whole number.
    return where(rest < 0, rest + divisor, rest)
