"""Arithmetic, comparisons and logic. Python's operators keep shape arithmetic known."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from gradloom._models.onnx.table import op
from gradloom._models.shapes import Tensor, ops

_MULTIPLIED_POWERS = range(1, 9)
_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Equal": operator.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
    "Not": operator.invert,
}
_IN_THE_LIBRARY = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p "
    "Reciprocal Relu Round Sigmoid Sin Sinh Softplus Sqrt Tan Tanh Where"
)

for name, function in _OPERATORS.items():
    op(name)(function)
for name in _IN_THE_LIBRARY.split():
    op(name)(getattr(ops, name.lower()))
op("IsNaN")(ops.is_nan)


@op("Cast")
@op("CastLike", shape_only=["like"])
def cast(
    x: Tensor,
    like: Tensor = None,
    *,
    result_type: str,
    to: int = 0,
    saturate: int = 1,  # these two concern float8 alone
    round_mode: str = "up",
) -> Tensor:
    """Every result is converted to its type, except from f64 to f32."""
    return ops.cast(x, "float32") if (x.dtype, result_type) == ("float64", "float32") else x


@op("Div")
def div(a: Tensor, b: Tensor) -> Tensor:
    """Integers are rounded towards zero."""
    if a.dtype.kind == "f":
        return a / b
    floored = a // b
    return ops.where(_is_negative_fraction(a, b), floored + 1, floored)


@op("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return np.fmod(a, b) if fmod else a % b


def _is_negative_fraction(a: Tensor, b: Tensor) -> Tensor:
    return (a % b != 0) & ((a < 0) != (b < 0))


@op("Pow")
def power(base: Tensor, exponent: Tensor) -> Tensor:
    is_number = isinstance(exponent, np.ndarray) and exponent.size == 1
    if is_number and exponent.ndim <= base.ndim and exponent.item() in _MULTIPLIED_POWERS:
        return base ** int(exponent.item())
    if base.dtype.kind == "i" and exponent.dtype.kind == "f":
        base = ops.cast(base, "float64")
    result = ops.pow(base, exponent)
    return ops.cast(result, base.dtype.name) if exponent.dtype == "float64" else result


@op("Sum")
def total(*tensors: Tensor) -> Tensor:
    return reduce(operator.add, tensors)


@op("Mean")
def mean(*tensors: Tensor) -> Tensor:
    return total(*tensors) / len(tensors)


@op("Max")
def maximum(*tensors: Tensor) -> Tensor:
    return reduce(ops.maximum, tensors)


@op("Min")
def minimum(*tensors: Tensor) -> Tensor:
    return reduce(ops.minimum, tensors)


@op("Clip")
def clip(x: Tensor, min: Tensor = None, max: Tensor = None) -> Tensor:
    x = x if min is None else ops.maximum(x, min)
    return x if max is None else ops.minimum(x, max)


@op("Sign")
def sign(x: Tensor) -> Tensor:
    return ops.where(x != x, x, ops.sign(x))


@op("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return ((x == -np.inf) & bool(detect_negative)) | ((x == np.inf) & bool(detect_positive))
