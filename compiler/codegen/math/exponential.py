"""exp and expm1, from x = n ln 2 + r and a polynomial in the small remainder r."""

from __future__ import annotations

import math

from gradloom.compiler.codegen.math import avx512
from gradloom.compiler.codegen.math.constants import EXP, EXP_FINE, EXPM1, LN2, POWERS_OF_TWO
from gradloom.compiler.codegen.math.formula import Integer, Real, mul_add, polynomial, where


def exp(x: Real, tail: Real | None = None) -> Real:
    """e**(x + tail), where the tail is small and extends the precision of x."""
    return _exp_by_table(x, tail) if avx512.is_available(x) else _exp_by_halves(x, tail)


def _exp_by_table(x: Real, tail: Real | None) -> Real:
    """Ten instructions in f32: n has a fraction, which indexes a table held in registers.

    Large arguments need no clamp. Their r is noise, but a polynomial of even degree stays positive,
    and the scaling takes it to infinity.
    """
    table = x.pick(POWERS_OF_TWO)
    index, n, r = _reduce(x, x.format.rounder / len(table), tail)
    entry = avx512.look_up(table, index)
    mantissa = mul_add(entry * r, polynomial(r, EXP_FINE), entry)
    # Masking what would round to zero spares the CPU a slow underflow.
    vanishes = x < -(x.format.bias + x.format.fraction_bits) * math.log(2)
    return avx512.scale(mantissa, n, keep=~vanishes)


def _exp_by_halves(x: Real, tail: Real | None) -> Real:
    """Applies 2**n as two factors, which reach from the subnormals to infinity.

    At the lower clamp both factors are exactly zero, so that exp(-inf) has no slow underflow.
    """
    bias, shift = x.format.bias, x.format.fraction_bits
    x = x.at_least(-2 * bias * math.log(2)).at_most((bias + 2) * math.log(2))
    twice_biased, _, r = _reduce(x, x.format.rounder + 2 * bias, tail)
    first = (twice_biased >> 1) << shift
    second = (twice_biased << shift) - first
    return mul_add(polynomial(r, EXP), r, 1) * first.as_real() * second.as_real()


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


def _reduce(x: Real, rounder: float, tail: Real | None = None) -> tuple[Integer, Real, Real]:
    """Splits x + tail into n ln 2 + r. Gives the bits of n + rounder, then n, then r."""
    shifted = mul_add(x, 1 / math.log(2), rounder)
    n = shifted - rounder
    high, low = x.pick(LN2)
    r = mul_add(n, -low, mul_add(n, -high, x))
    return shifted.bits(), n, r if tail is None else r + tail
