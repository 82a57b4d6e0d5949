"""The hyperbolic functions and their inverses, on expm1 and log1p so that nothing cancels."""

from __future__ import annotations

import math

from gradloom.compiler.codegen.math.exponential import scaled_expm1
from gradloom.compiler.codegen.math.formula import Real, copysign, mul_add, sqrt, where
from gradloom.compiler.codegen.math.logarithm import log1p


def sinh(x: Real) -> Real:
    # With e = expm1 |x|, sinh |x| = (e + e / (e + 1)) / 2.
    magnitude = abs(x)
    quarter = _quarter_expm1(magnitude)
    result = mul_add(quarter, 2, quarter / mul_add(quarter, 2, 0.5))
    # A quarter of a subnormal would lose bits.
    return where(magnitude < x.format.epsilon, x, copysign(result, x))


def cosh(x: Real) -> Real:
    half_exp = mul_add(_quarter_expm1(abs(x)), 2, 0.5)
    return half_exp + 0.25 / half_exp


def tanh(x: Real) -> Real:
    # Past the clamp, the result rounds to 1.
    doubled = (2 * abs(x)).at_most((x.format.fraction_bits + 5) * math.log(2))
    growth = scaled_expm1(doubled, 0)
    return copysign(growth / (growth + 2), x)


def asinh(x: Real) -> Real:
    magnitude, square = abs(x), x * x
    return copysign(_log1p_of_sum(magnitude, square / (1 + sqrt(1 + square))), x)


def acosh(x: Real) -> Real:
    excess = where(x >= 1, x - 1, math.nan)
    return _log1p_of_sum(excess, sqrt(mul_add(excess, excess, 2 * excess)))


def atanh(x: Real) -> Real:
    magnitude = abs(x)
    return copysign(0.5 * log1p(2 * magnitude / (1 - magnitude)), x)


def _quarter_expm1(x: Real) -> Real:
    """expm1(x) / 4, which stays finite until after sinh and cosh have overflowed."""
    return scaled_expm1(x.at_most((x.format.bias + 2.25) * math.log(2)), -2)


def _log1p_of_sum(a: Real, b: Real) -> Real:
    """log1p(a + b), where b tends to a as they grow, but may have overflowed on the way."""
    is_huge = a > 1 / a.format.epsilon
    return log1p(where(is_huge, a, a + b)) + where(is_huge, a.like(math.log(2)), 0)
