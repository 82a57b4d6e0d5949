"""log and log1p, from x = 2**n (1 + f) with f between -1/4 and 1/2."""

from __future__ import annotations

import math

from gradloom.compiler.codegen.math import avx512
from gradloom.compiler.codegen.math.constants import LN2, LOG, LOG_EXTENDED, LOG_RATIO, TWELFTH
from gradloom.compiler.codegen.math.double_word import ordered_sum, product, residual
from gradloom.compiler.codegen.math.formula import Real, mul_add, polynomial, where


def log(x: Real) -> Real:
    n, f = _decompose(x)
    return mul_add(n, math.log(2), _log1p_reduced(f))


def log1p(x: Real) -> Real:
    rounded = 1 + x
    # The first-order term for what the sum lost. It is NaN where the logarithm is infinite.
    correction = (x - (rounded - 1)) / rounded
    return where(x.equals(0), x, log(rounded) + where(~correction.is_nan(), correction, 0))


def extended_log(x: Real) -> tuple[Real, Real]:
    """log x as a sum of two terms, with the ten or so further bits that a power needs.

    With s = 2f / (2 + f), log(1 + f) = s + s**3 / 12 + s**5 / 80 + ...
    The first two terms are carried in double words.
    """
    n, f = _decompose(x)
    half_f = 0.5 * f
    reciprocal = 1 / (1 + half_f)
    s = f * reciprocal
    s_deficit = residual(s, half_f, f - s) * reciprocal

    square, square_low = product(s, s)
    cube, cube_low = product(square, s)
    cube_low = mul_add(square_low, s, cube_low)
    twelfth, twelfth_low = x.pick(TWELFTH)
    higher_terms = mul_add(square, polynomial(square, LOG_EXTENDED), twelfth_low)
    factor, factor_low = ordered_sum(x.like(twelfth), higher_terms)
    series, low = product(cube, factor)
    low = mul_add(cube, factor_low, mul_add(cube_low, factor, low))
    # The slope of the series carries the error of s into the result.
    low = mul_add(s_deficit, mul_add(square, -0.25, -1), low)

    ln2, ln2_low = x.pick(LN2)
    high, first_error = ordered_sum(n * ln2, s)
    high, second_error = ordered_sum(high, series)
    return high, mul_add(n, ln2_low, low + (first_error + second_error))


def _log1p_reduced(f: Real) -> Real:
    if f.format.width == 32:
        return mul_add(f * f, polynomial(f, LOG), f)
    # A division is cheaper than the 20 terms that f64 would need. With s = f / (2 + f),
    # log(1 + f) = 2s + s**3 P(s**2), and 2s = f - sf keeps the error of s out of the leading term.
    s = f / (2 + f)
    square = s * s
    return mul_add(s, mul_add(square, polynomial(square, LOG_RATIO), -f), f)


def _decompose(x: Real) -> tuple[Real, Real]:
    """n and f. Where log x is infinite or NaN, n + f is the same."""
    if avx512.is_available(x):
        mantissa = avx512.mantissa(x)
        return avx512.exponent(x) - avx512.exponent(mantissa), mantissa - 1

    format = x.format
    shift = format.fraction_bits
    is_subnormal = x < format.smallest_normal
    bits = where(is_subnormal, x / format.epsilon, x).bits()
    # This carries into the exponent exactly when the mantissa is 1.5 or more.
    carried = bits + (1 << (shift - 1))
    mantissa = ((carried & format.fraction_mask) + x.like(0.75).bits()).as_real()
    # Only AVX-512 converts 64-bit integers, so the exponent is read from a rounder's low bits.
    offset = format.rounder + format.bias
    shifted = ((carried >> shift) | x.like(format.rounder).bits()).as_real()
    n = shifted - where(is_subnormal, x.like(offset + shift), offset)

    special = where(x.equals(0), x.like(-math.inf), where(x < 0, x.like(math.nan), x))
    return where((x > 0) & (x < math.inf), n, special), mantissa - 1
