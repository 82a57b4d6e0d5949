"""Sums and products that also give their rounding error, for twice the precision."""

from __future__ import annotations

from gradloom.compiler.codegen.math.formula import Real, mul_add


def ordered_sum(large: Real, small: Real) -> tuple[Real, Real]:
    """The sum and its error, provided that `large` is zero or has the larger exponent."""
    total = large + small
    return total, (large - total) + small


def product(a: Real, b: Real) -> tuple[Real, Real]:
    """The product and its error."""
    rounded = a * b
    return rounded, residual(a, b, rounded)


def residual(a: Real, b: Real, near_product: Real) -> Real:
    """a * b - near_product, without rounding a * b."""
    if a.target.has_fma:
        return mul_add(a, b, -near_product)
    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    return a_high * b_high - near_product + a_high * b_low + a_low * b_high + a_low * b_low


def halves(x: Real) -> tuple[Real, Real]:
    """Two terms of half the digits each. A mask cannot overflow, as Veltkamp's product can."""
    high = (x.bits() & (-1 << (x.format.fraction_bits // 2 + 1))).as_real()
    return high, x - high
