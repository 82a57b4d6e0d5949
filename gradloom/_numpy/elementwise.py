"""The ufuncs, and the other functions that take each element by itself."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gradloom import ops
from gradloom._api.control import while_loop
from gradloom._api.modules import LoomFile
from gradloom._numpy.dispatch import covers
from gradloom._numpy.operands import (
    Operand,
    Operands,
    as_bool,
    as_float,
    as_floats,
    as_operand,
    broadcast,
    in_type,
    in_type_of,
    is_float,
    known,
)
from gradloom._numpy.refusals import shape_from_data
from gradloom.dsl.diagnostics import Error

loom = LoomFile("_numpy/elementwise.loom")


def _library(name: str) -> Callable[..., Any]:
    """Each op is parsed when it is first used."""
    return lambda *xs: getattr(ops, name)(*xs)


def _on_bools(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *xs: function(*map(as_bool, xs))


def _copysign(x: Operand, sign: Operand) -> Operand:
    x, sign = as_floats(x, sign)
    size = np.fabs(x)
    return ops.where(np.signbit(sign), -size, size)


def _frexp(x: Operand) -> tuple[Operand, Operand]:
    exponent = loom.exponent(as_float(x))
    return np.ldexp(x, -exponent), exponent


def _modf(x: Operand) -> tuple[Operand, Operand]:
    whole = np.trunc(x := as_float(x))
    sign = np.copysign(1, ops.stop_gradient(x))  # a fraction of zero has it too
    return sign * ops.where(ops.is_inf(x), 0, sign * x - sign * whole), whole


def _logit(p: Operand) -> Operand:
    """The plain form cancels near one half, and the other near zero."""
    is_small = p < 0.25
    large = ops.where(is_small, 0.5, p)
    return ops.where(is_small, ops.log(p / (1 - p)), ops.log1p((2 * large - 1) / (1 - large)))


def _spacing(x: Operand) -> Operand:
    x = ops.stop_gradient(as_float(x))
    return np.nextafter(x, ops.where(x < 0, -math.inf, math.inf)) - x


def _gcd(a: Operand, b: Operand) -> Operand:
    def step(pair: tuple[Operand, Operand]) -> tuple[Operand, Operand]:
        a, b = pair
        return ops.where(b == 0, a, b), a % b

    zeros = (a | b) * 0  # in their common shape and type, which must be an integer
    start = abs(a) + zeros, abs(b) + zeros
    return while_loop(lambda pair: ops.any(pair[1] != 0), step, start)[0]


_SAME_IN_THE_LIBRARY = "ceil cos cosh exp expm1 floor log log1p sin sinh sqrt square tan tanh"

UFUNCS: dict[str, Callable[..., Any]] = {
    **{name: _library(name) for name in _SAME_IN_THE_LIBRARY.split()},
    **{f"arc{f}": _library(f"a{f}") for f in ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")},
    **{f"is{what}": _library(f"is_{what}") for what in ("finite", "inf", "nan")},
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "divmod": divmod,
    "power": operator.pow,
    "matmul": operator.matmul,
    "negative": operator.neg,
    "positive": operator.pos,
    "conjugate": operator.pos,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "bitwise_count": lambda x: loom.bitwise_count(x),
    "logical_and": _on_bools(operator.and_),
    "logical_or": _on_bools(operator.or_),
    "logical_xor": _on_bools(operator.xor),
    "logical_not": _on_bools(operator.invert),
    "absolute": lambda x: x if x.dtype == bool else loom.absolute(x),
    "fabs": lambda x: loom.absolute(as_float(x)),
    "sign": lambda x: loom.signum(x),
    "heaviside": lambda x, at_zero: loom.heaviside(x, at_zero),
    "maximum": lambda a, b: loom.extreme(*broadcast(a, b), is_larger=True),
    "minimum": lambda a, b: loom.extreme(*broadcast(a, b), is_larger=False),
    "fmax": lambda a, b: np.maximum(ops.where(a == a, a, b), ops.where(b == b, b, a)),
    "fmin": lambda a, b: np.minimum(ops.where(a == a, a, b), ops.where(b == b, b, a)),
    "rint": lambda x: ops.round(as_float(x)),
    "trunc": lambda x: loom.truncated(x),
    "modf": _modf,
    "fmod": lambda a, b: loom.fmod(*broadcast(a, b)),
    "gcd": _gcd,
    "lcm": lambda a, b: abs(a // _gcd(a, b) * b),
    "reciprocal": lambda x: 1 / x if is_float(x) else ops.where(abs(x) == 1, x, 0),
    "float_power": lambda a, b: in_type(a, np.float64) ** b,
    "exp2": lambda x: 2.0**x,
    "cbrt": lambda x: loom.cbrt(as_float(x)),
    "hypot": _library("complex_abs"),
    "log2": lambda x: loom.logarithm(as_float(x), 2),
    "log10": lambda x: loom.logarithm(as_float(x), 10),
    "logaddexp": lambda a, b: loom.logaddexp(*broadcast(as_float(a), b)),
    "logaddexp2": lambda a, b: loom.logaddexp(*broadcast(as_float(a), b), math.log(2)),
    **dict.fromkeys(["deg2rad", "radians"], lambda x: x * (math.pi / 180)),
    **dict.fromkeys(["rad2deg", "degrees"], lambda x: x * (180 / math.pi)),
    "signbit": lambda x: loom.signbit(as_float(x)),
    "copysign": _copysign,
    "nextafter": lambda x, target: loom.nextafter(*as_floats(x, target)),
    "spacing": _spacing,
    "frexp": _frexp,
    "ldexp": lambda x, n: loom.ldexp(as_float(x), n),
    "vecdot": np.linalg.vecdot,
    "matvec": lambda a, x: (a @ x[..., None])[..., 0],
    "vecmat": lambda x, a: (x[..., None, :] @ a)[..., 0, :],
    "scipy.special.erf": _library("erf"),
    "scipy.special.expit": _library("sigmoid"),
    "scipy.special.log_expit": lambda x: -ops.softplus(-x),
    "scipy.special.logit": _logit,
    "scipy.special.xlogy": lambda x, y: loom.xlogy(x, y),
}


@covers("where")
def where(condition: Operand, x: Operand | None = None, y: Operand | None = None, /) -> Operand:
    if x is None or y is None:
        raise Error(f"with one argument, {shape_from_data('nonzero')}")
    return ops.where(as_bool(condition), x, y)


@covers("select")
def select(condlist: Operands, choicelist: Operands, default: Operand = 0) -> Operand:
    for condition, choice in reversed([*zip(condlist, choicelist, strict=True)]):
        default = ops.where(condition, choice, default)
    return default


@covers("clip")
def clip(
    a: Operand, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Operand:
    for bound, limit in [
        (a_min, np.maximum),
        (min, np.maximum),
        (a_max, np.minimum),
        (max, np.minimum),
    ]:
        a = a if bound is None else limit(a, bound)
    return a


@covers("round", "around")
def round_(a: Operand, decimals: int = 0) -> Operand:
    scale = 10.0 ** abs(known("decimals", decimals))
    if decimals >= 0:
        return ops.round(a * scale) / scale if is_float(a) else a
    return in_type_of(ops.round(as_floats(a)[0] / scale) * scale, a)


@covers("fix")
def fix(x: Operand) -> Operand:
    return np.trunc(x)


@covers("sinc")
def sinc(x: Operand) -> Operand:
    return loom.sinc(as_float(x))


@covers("nan_to_num", as_is=True)
def nan_to_num(
    x: Operand, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Operand:
    if not is_float(x):
        return +x if copy else x
    most = float(np.finfo(x.dtype).max)
    fills = [nan, most if posinf is None else posinf, -most if neginf is None else neginf]
    fills = [in_type_of(as_operand(fill), x) for fill in fills]
    finite = np.select([x != x, x == math.inf, x == -math.inf], fills, x)
    return finite if copy else np.positive(finite, out=x)


@covers("isposinf")
def isposinf(x: Operand) -> Operand:
    return x == math.inf


@covers("isneginf")
def isneginf(x: Operand) -> Operand:
    return x == -math.inf


@covers("isclose")
def isclose(
    a: Operand, b: Operand, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Operand:
    a, b = as_floats(a, b)
    is_close = (abs(a - b) <= atol + rtol * abs(b)) & ops.is_finite(b) | (a == b)
    return is_close | (a != a) & (b != b) if equal_nan else is_close


@covers("allclose")
def allclose(
    a: Operand, b: Operand, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Operand:
    return ops.all(isclose(a, b, rtol, atol, equal_nan))


@covers("array_equal")
def array_equal(a1: Operand, a2: Operand, equal_nan: bool = False) -> Operand:
    if a1.shape != a2.shape:
        return as_operand(False)
    return ops.all((a1 == a2) | (a1 != a1) & (a2 != a2) if equal_nan else a1 == a2)


@covers("real", as_is=True)
def real(val: Operand) -> Operand:
    return val


@covers("imag")
def imag(val: Operand) -> Operand:
    return ops.zeros_like(val)


@covers("polyval")
def polyval(p: Operand, x: Operand) -> Operand:
    y = ops.zeros_like(x)
    for coefficient in p:
        y = y * x + coefficient
    return y
