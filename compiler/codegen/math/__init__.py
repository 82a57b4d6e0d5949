"""The math built-ins as inline LLVM IR: within 4 ULP, the same in every lane, and without libm."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache

from gradloom.compiler.codegen.builder import Definition, Type
from gradloom.compiler.codegen.math import (
    error_function,
    exponential,
    hyperbolic,
    inverse_trigonometric,
    logarithm,
    power,
    remainder,
    rounding,
    trigonometric,
)
from gradloom.compiler.codegen.math.formula import Function, Real
from gradloom.compiler.target import Target

UNARY: Mapping[str, Callable[[Real], Real]] = {
    "exp": exponential.exp,
    "expm1": exponential.expm1,
    "log": logarithm.log,
    "log1p": logarithm.log1p,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "asin": inverse_trigonometric.asin,
    "acos": inverse_trigonometric.acos,
    "atan": inverse_trigonometric.atan,
    "sinh": hyperbolic.sinh,
    "cosh": hyperbolic.cosh,
    "tanh": hyperbolic.tanh,
    "asinh": hyperbolic.asinh,
    "acosh": hyperbolic.acosh,
    "atanh": hyperbolic.atanh,
    "erf": error_function.erf,
    "floor": rounding.floor,
    "ceil": rounding.ceil,
    "round": rounding.nearest,
}

BINARY: Mapping[str, Callable[[Real, Real], Real]] = {
    "pow": power.power,
    "atan2": inverse_trigonometric.atan2,
    "fmod": remainder.fmod,
}


@cache
def define(name: str, type: Type, target: Target) -> Definition:
    """The built-in `name` on a `float` or `double` type of 1, 2, 4, 8 or 16 lanes."""
    function = Function(f"{name}.{type.suffix}", type, target)
    x = function.operand("x")
    result = BINARY[name](x, function.operand("y")) if name in BINARY else UNARY[name](x)
    return function.finish(result.value, "alwaysinline nounwind")
