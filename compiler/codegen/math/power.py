"""pow, as exp(y log |x|) with the exponent in double words, and the special cases of C99."""

from __future__ import annotations

import math

from gradloom.compiler.codegen.math.double_word import product
from gradloom.compiler.codegen.math.exponential import extended_exp
from gradloom.compiler.codegen.math.formula import Real, copysign, mul_add, where
from gradloom.compiler.codegen.math.logarithm import extended_log
from gradloom.compiler.codegen.math.rounding import is_integer


def power(x: Real, y: Real) -> Real:
    magnitude = _positive_power(abs(x), y)
    is_whole = is_integer(y)
    is_odd = is_whole & ~is_integer(0.5 * y)
    is_complex = (x < 0) & (x > -math.inf) & ~is_whole
    return where(is_complex, x.like(math.nan), where(is_odd, copysign(magnitude, x), magnitude))


def _positive_power(x: Real, y: Real) -> Real:
    log, log_low = extended_log(x)
    exponent, tail = product(y, log)
    # Far past overflow and underflow, the tail is not small and may be NaN.
    tail = where(abs(exponent) < x.format.bias, mul_add(y, log_low, tail), 0)
    return where(x.equals(1) | y.equals(0), x.like(1), extended_exp(exponent, tail))
