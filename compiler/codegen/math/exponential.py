"""exp and expm1, from x = n ln 2 + r and a polynomial in the small remainder r."""

from __future__ import annotations

import math

from gradloom.compiler.codegen.math import avx512
from gradloom.compiler.codegen.math.constants import EXP, EXP_FINE, EXPM1, LN2, POWERS_OF_TWO
from gradloom.compiler.codegen.math.double_word import ordered_sum
from gradloom.compiler.codegen.math.formula import Integer, Real, mul_add, polynomial, where


def exp(x: Real) -> Real:
    if avx512.is_available(x):
        return _exp_by_table(x)
    twice_biased, _, r = _reduce(_clamp(x), x.format.rounder + 2 * x.format.bias)
    return _scale(mul_add(polynomial(r, EXP), r, 1), twice_biased)


def extended_exp(x: Real, tail: Real) -> Real:
    """e**(x + tail) for a small tail, so closely that a representable result comes out exact."""
    x = _clamp(x)
    twice_biased, n = _quotient(x, x.format.rounder + 2 * x.format.bias)
    ln2, ln2_low = x.pick(LN2)
    r_high, r_low = mul_add(n, -ln2, x), mul_add(n, -ln2_low, tail)
    r = r_high + r_low
    high, low = ordered_sum(x.like(1), r_high)
    return _scale(high + mul_add(r * r, polynomial(r, EXPM1), low + r_low), twice_biased)


def expm1(x: Real) -> Real:
    # Below the lower clamp the result rounds to -1, and above the upper one it overflows.
    lowest, highest = -x.format.fraction_bits - 4, x.format.bias + 2
    clamped = x.at_least(lowest * math.log(2)).at_most(highest * math.log(2))
    return where(abs(x) < x.format.epsilon / 4, x, 4 * scaled_expm1(clamped, -2))


def scaled_expm1(x: Real, exponent: int) -> Real:
    """(e**x - 1) * 2**exponent, where e**x * 2**exponent is neither subnormal nor infinite."""
    biased, _, r = _reduce(x, x.format.rounder + x.format.bias + exponent)
    scale = (biased << x.format.fraction_bits).as_real()
    expm1_r = mul_add(r * r, polynomial(r, EXPM1), r)
    return mul_add(scale, expm1_r, scale - 2.0**exponent)


def _exp_by_table(x: Real) -> Real:
    """Ten instructions in f32: n has a fraction, which indexes a table held in registers.

    Large arguments need no clamp. Their r is noise, but a polynomial of even degree stays positive,
    and the scaling takes it to infinity.
    """
    table = x.pick(POWERS_OF_TWO)
    index, n, r = _reduce(x, x.format.rounder / len(table))
    entry = avx512.look_up(table, index)
    mantissa = mul_add(entry * r, polynomial(r, EXP_FINE), entry)
    # Masking what would round to zero spares the CPU a slow underflow.
    vanishes = x < -(x.format.bias + x.format.fraction_bits) * math.log(2)
    return avx512.scale(mantissa, n, keep=~vanishes)


def _clamp(x: Real) -> Real:
    """At the lower end both factors in `_scale` are zero, so exp(-inf) has no slow underflow."""
    return x.at_least(-2 * x.format.bias * math.log(2)).at_most((x.format.bias + 2) * math.log(2))


def _scale(x: Real, twice_biased: Integer) -> Real:
    """x * 2**n, given n + 2 * bias. Two factors reach from the subnormals to infinity."""
    first = (twice_biased >> 1) << x.format.fraction_bits
    second = (twice_biased << x.format.fraction_bits) - first
    return x * first.as_real() * second.as_real()


def _reduce(x: Real, rounder: float) -> tuple[Integer, Real, Real]:
    """The results of `_quotient`, and r."""
    bits, n = _quotient(x, rounder)
    ln2, ln2_low = x.pick(LN2)
    return bits, n, mul_add(n, -ln2_low, mul_add(n, -ln2, x))


def _quotient(x: Real, rounder: float) -> tuple[Integer, Real]:
    """The bits of n + rounder, and n, which is x / ln 2 rounded to the rounder's last place."""
    shifted = mul_add(x, 1 / math.log(2), rounder)
    return shifted.bits(), shifted - rounder
