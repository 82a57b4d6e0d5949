"""erf: an odd polynomial up to 1, and beyond that, one less the exponential of a polynomial."""

from __future__ import annotations

from gradloom.compiler.codegen.math.constants import ERF, ERF_SATURATION, LOG_ERFC
from gradloom.compiler.codegen.math.exponential import exp
from gradloom.compiler.codegen.math.formula import Real, copysign, mul_add, polynomial, where


def erf(x: Real) -> Real:
    (saturation,) = x.pick(ERF_SATURATION)
    magnitude = abs(x).at_most(saturation)
    near = mul_add(magnitude, polynomial(magnitude * magnitude, ERF), magnitude)
    # The clamp keeps unused lanes inside the fit, where exp cannot underflow slowly.
    far = 1 - exp(polynomial(magnitude.at_least(1) - 1, LOG_ERFC))
    return copysign(where(magnitude < 1, near, far), x)
