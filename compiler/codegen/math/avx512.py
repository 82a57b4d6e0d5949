"""AVX-512 instructions that LLVM has no portable spelling for.

They always run on whole registers, with operands padded or split to fit, so that one algorithm
serves every lane count.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gradloom.compiler.codegen.builder import I32, Type, Value, constant, constant_vector
from gradloom.compiler.codegen.math.formula import Function, Integer, Mask, Real

_CURRENT_ROUNDING = constant(I32, 4)
# The immediate of vgetmant: the interval [0.75, 1.5), a positive sign, and NaN below zero.
_AROUND_ONE = constant(I32, 0b1111)


def is_available(x: Real) -> bool:
    return "avx512f" in x.target.features


def scale(x: Real, exponent: Real, keep: Mask) -> Real:
    """x * 2**floor(exponent) where `keep` holds, and zero elsewhere.

    An exponent of infinity gives infinity, even if x is NaN.
    """
    unit = _Unit(x)
    operands = x.value, exponent.value, keep.value
    return unit.map(lambda a, n, mask: unit.masked("scalef", a, n, mask=mask), *operands)


def exponent(x: Real) -> Real:
    """floor(log2 |x|), also of subnormals, zero and infinity."""
    unit = _Unit(x)
    return unit.map(lambda a: unit.masked("getexp", a), x.value)


def mantissa(x: Real) -> Real:
    """x scaled by a power of two into [0.75, 1.5): 1 for zero and infinity, NaN below zero."""
    unit = _Unit(x)
    return unit.map(lambda a: unit.masked("getmant", a, _AROUND_ONE), x.value)


def table_size(x: Real) -> int:
    """How many numbers like x fill two registers."""
    return 2 * _Unit(x).type.lanes


def look_up(entries: Sequence[float], index: Integer) -> Real:
    """entries[index % len(entries)], from a table that fills two registers."""
    unit = _Unit(index.as_real())
    low = constant_vector(unit.type.element, entries[: unit.type.lanes])
    high = constant_vector(unit.type.element, entries[unit.type.lanes :])
    return unit.map(lambda i: unit.call("vpermi2var", low, i, high), index.value)


class _Unit:
    """Computes a result of the same type as `model`, one register at a time."""

    def __init__(self, model: Real) -> None:
        self.model = model
        self.function = model.function
        self.type = Type(model.value.type.element, 512 // model.format.width)

    def call(self, name: str, *arguments: Value) -> Value:
        suffix = "ps" if self.type.element == "float" else "pd"
        return self.function.intrinsic(f"x86.avx512.{name}.{suffix}.512", self.type, *arguments)

    def masked(self, name: str, *arguments: Value, mask: Value | None = None) -> Value:
        word = Type(f"i{self.type.lanes}")
        bits = self.function.let(word, f"bitcast {mask} to {word}") if mask else constant(word, -1)
        return self.call(
            f"mask.{name}", *arguments, constant(self.type, 0), bits, _CURRENT_ROUNDING
        )

    def map(self, operation: Callable[..., Value], *operands: Value) -> Real:
        function, lanes, width = self.function, self.model.value.type.lanes, self.type.lanes
        first, *rest = (
            operation(*(_slice(function, operand, start, width) for operand in operands))
            for start in range(0, lanes, width)
        )
        if rest:
            (second,) = rest
            return self.model.like(function.shuffle(first, range(lanes), second))
        return self.model.like(_slice(function, first, 0, lanes))


def _slice(function: Function, value: Value, start: int, lanes: int) -> Value:
    """`lanes` lanes from `start` on, with zeros past the end."""
    type = Type(value.type.element, lanes)
    if value.type == type:
        return value
    if value.type.lanes == 1:
        return function.let(type, f"insertelement {type} zeroinitializer, {value}, i64 0")
    if lanes == 1:
        return function.extract(value, start)
    picks = [min(lane, value.type.lanes) for lane in range(start, start + lanes)]
    return function.shuffle(value, picks, constant(value.type, 0))
