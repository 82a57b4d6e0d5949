"""sin, cos and tan, from |x| = n pi / 2 + r and polynomials in r."""

from __future__ import annotations

import math

from gradloom.compiler.codegen.math.constants import (
    COS,
    HALF_PI,
    HALF_PI_SHORT,
    QUADRANT_BITS,
    SIN,
    TAN,
)
from gradloom.compiler.codegen.math.control_flow import replace_rare_lanes
from gradloom.compiler.codegen.math.double_word import ordered_sum
from gradloom.compiler.codegen.math.formula import (
    Integer,
    Mask,
    Real,
    mul_add,
    odd_polynomial,
    polynomial,
    where,
)
from gradloom.compiler.codegen.math.payne_hanek import reduce_large

# Up to this, the quotient of the quick reduction is close enough for the polynomials' margin.
_LIMIT_WITH_FMA = {"float": (2.0**16,), "double": (2.0**40,)}


def sin(x: Real) -> Real:
    quadrant, r = _reduce(abs(x))
    return _flip_sign(_sine_in_half_turn(quadrant, r), _half_turn_sign(quadrant, x) ^ x.bits())


def cos(x: Real) -> Real:
    quadrant, r = _reduce(abs(x))
    quadrant += 1
    return _flip_sign(_sine_in_half_turn(quadrant, r), _half_turn_sign(quadrant, x))


def tan(x: Real) -> Real:
    quadrant, r = _reduce(abs(x))
    tangent = odd_polynomial(r, TAN)
    return _flip_sign(where(_is_even(quadrant), tangent, -1 / tangent), x.bits())


def _sine_in_half_turn(quadrant: Integer, r: Real) -> Real:
    square = r * r
    cosine = mul_add(square, polynomial(square, COS), 1)
    return where(_is_even(quadrant), odd_polynomial(r, SIN), cosine)


def _is_even(quadrant: Integer) -> Mask:
    return (quadrant & 1) < 1


def _half_turn_sign(quadrant: Integer, x: Real) -> Integer:
    return quadrant << (x.format.width - 2)


def _flip_sign(x: Real, sign: Integer) -> Real:
    """Negates x where the top bit of `sign` is set."""
    return (x.bits() ^ (sign & x.format.sign_mask)).as_real()


def _reduce(x: Real) -> tuple[Integer, Real]:
    """An integer whose two low bits are those of n, and r."""
    shifted = mul_add(x, 2 / math.pi, x.format.rounder)
    n = shifted - x.format.rounder
    subtract = _subtract_fused if x.target.has_fma else _subtract_compensated
    r, is_large = subtract(x, n)
    quadrant, remainder = replace_rare_lanes(is_large, (shifted.bits(), r), lambda: reduce_large(x))
    return Integer(x.function, quadrant), x.like(remainder)


def _subtract_fused(x: Real, n: Real) -> tuple[Real, Mask]:
    """x - n pi / 2, and the lanes that are too large for that to be accurate."""
    r = x
    for term in x.pick(HALF_PI):
        r = mul_add(n, -term, r)
    (limit,) = x.pick(_LIMIT_WITH_FMA)
    return r, x > limit


def _subtract_compensated(x: Real, n: Real) -> tuple[Real, Mask]:
    """The same without FMA: short terms make the products exact, and the sums keep their errors."""
    first, *middle, last = x.pick(HALF_PI_SHORT)
    r, errors = x - n * first, n * -last
    for term in middle:
        r, error = ordered_sum(r, n * -term)
        errors += error
    (bits,) = x.pick(QUADRANT_BITS)
    return r + errors, n > 2**bits
