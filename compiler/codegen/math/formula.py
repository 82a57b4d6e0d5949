"""Operators on LLVM values, so that a math function reads like its formula.

Each operator is one instruction without fast-math flags: the order written is the order rounded.
A Python number stands for the same constant in every lane.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Self, TypeVar

from gradloom.compiler.codegen.builder import I1, Builder, Definition, Type, Value, constant
from gradloom.compiler.codegen.math.formats import FORMATS
from gradloom.compiler.target import Target

# Constants that differ between `float` and `double`, under those names.
Table = Mapping[str, Sequence[float]]

_LONGEST_HORNER_CHAIN = 9


class Function(Builder):
    """An LLVM function being written, whose parameters all have one floating-point type."""

    def __init__(self, symbol: str, type: Type, target: Target) -> None:
        super().__init__()
        self.symbol = symbol
        self.type = type
        self.target = target
        self._parameters: list[Value] = []
        self.label("entry")

    def label(self, name: str) -> None:
        super().label(name)
        self.block = name

    def operand(self, name: str) -> Real:
        """Adds a parameter."""
        self._parameters.append(self.parameter(self.type, name))
        return Real(self, self._parameters[-1])

    def finish(self, result: Value, attributes: str) -> Definition:
        return self.define(self.symbol, self._parameters, result, attributes)


class Lanes:
    """A value, and the function to which operations on it are appended."""

    def __init__(self, function: Function, value: Value) -> None:
        self.function = function
        self.value = value

    def like(self, other: Self | Value | float) -> Self:
        """Wraps a value of the same kind, or makes a constant of the same type."""
        if isinstance(other, Lanes):
            return other
        value = other if isinstance(other, Value) else constant(self.value.type, other)
        return type(self)(self.function, value)

    def _binary(self, opcode: str, other: Self | float) -> Self:
        return self.like(self.function.binary(opcode, self.value, self.like(other).value))

    def _compare(self, predicate: str, other: Self | float) -> Mask:
        value = self.function.compare(predicate, self.value, self.like(other).value)
        return Mask(self.function, value)


class Mask(Lanes):
    def __and__(self, other: Mask) -> Mask:
        return self._binary("and", other)

    def __or__(self, other: Mask) -> Mask:
        return self._binary("or", other)

    def __invert__(self) -> Mask:
        return self._binary("xor", True)

    def any(self) -> Value:
        if self.value.type.lanes == 1:
            return self.value
        return self.function.intrinsic(f"vector.reduce.or.{self.value.type.suffix}", I1, self.value)


class Integer(Lanes):
    """Signed, and wraps on overflow."""

    def __add__(self, other: Integer | int) -> Integer:
        return self._binary("add", other)

    def __sub__(self, other: Integer | int) -> Integer:
        return self._binary("sub", other)

    def __mul__(self, other: Integer | int) -> Integer:
        return self._binary("mul", other)

    def __and__(self, other: Integer | int) -> Integer:
        return self._binary("and", other)

    def __or__(self, other: Integer | int) -> Integer:
        return self._binary("or", other)

    def __xor__(self, other: Integer | int) -> Integer:
        return self._binary("xor", other)

    def __lshift__(self, count: Integer | int) -> Integer:
        return self._binary("shl", count)

    def __rshift__(self, count: Integer | int) -> Integer:
        """Shifts in zeros: AVX2 has no signed shift of 64-bit lanes."""
        return self._binary("lshr", count)

    def __lt__(self, other: Integer | int) -> Mask:
        return self._compare("slt", other)

    def convert(self, opcode: str, element: str) -> Integer:
        return self.like(self.function.convert(opcode, self.value, element))

    def as_real(self) -> Real:
        """The number that has these bits."""
        element = "float" if self.value.type.element == "i32" else "double"
        return Real(self.function, self.function.convert("bitcast", self.value, element))


class Real(Lanes):
    """Comparisons are false where either side is NaN."""

    def __init__(self, function: Function, value: Value) -> None:
        super().__init__(function, value)
        self.target = function.target
        self.format = FORMATS[value.type.element]

    def __add__(self, other: Real | float) -> Real:
        return self._binary("fadd", other)

    def __sub__(self, other: Real | float) -> Real:
        return self._binary("fsub", other)

    def __mul__(self, other: Real | float) -> Real:
        return self._binary("fmul", other)

    def __truediv__(self, other: Real | float) -> Real:
        return self._binary("fdiv", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Real:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Real:
        return self.like(other) / self

    def __neg__(self) -> Real:
        return self.like(self.function.let(self.value.type, f"fneg {self.value}"))

    def __abs__(self) -> Real:
        return self.intrinsic("fabs")

    def __lt__(self, other: Real | float) -> Mask:
        return self._compare("olt", other)

    def __gt__(self, other: Real | float) -> Mask:
        return self._compare("ogt", other)

    def __ge__(self, other: Real | float) -> Mask:
        return self._compare("oge", other)

    def equals(self, other: Real | float) -> Mask:
        return self._compare("oeq", other)

    def is_nan(self) -> Mask:
        return self._compare("uno", self)

    def at_most(self, limit: Real | float) -> Real:
        """Keeps NaN, like `at_least`."""
        return where(self > limit, self.like(limit), self)

    def at_least(self, limit: Real | float) -> Real:
        return where(self < limit, self.like(limit), self)

    def bits(self) -> Integer:
        value = self.function.convert("bitcast", self.value, self.format.integer)
        return Integer(self.function, value)

    def pick(self, table: Table) -> Sequence[float]:
        """The constants for this precision."""
        return table[self.value.type.element]

    def intrinsic(self, name: str, *others: Real | float) -> Real:
        type = self.value.type
        arguments = (self.like(other).value for other in others)
        return self.like(
            self.function.intrinsic(f"{name}.{type.suffix}", type, self.value, *arguments)
        )


AnyLanes = TypeVar("AnyLanes", bound=Lanes)


def where(condition: Mask, a: AnyLanes, b: AnyLanes | float) -> AnyLanes:
    return a.like(a.function.select(condition.value, a.value, a.like(b).value))


def sqrt(x: Real) -> Real:
    return x.intrinsic("sqrt")


def copysign(magnitude: Real, sign: Real) -> Real:
    return magnitude.intrinsic("copysign", sign)


def mul_add(a: Real, b: Real | float, c: Real | float) -> Real:
    """a * b + c, rounded once where the CPU can do that, and twice elsewhere."""
    return a.intrinsic("fma", b, c) if a.target.has_fma else a * b + c


def polynomial(x: Real, table: Table) -> Real:
    """The table holds the coefficients, from the constant term up."""
    coefficients = x.pick(table)
    if len(coefficients) <= _LONGEST_HORNER_CHAIN:
        return _horner(x, coefficients)
    # Two independent chains halve the latency.
    square = x * x
    even, odd = _horner(square, coefficients[2::2]), _horner(square, coefficients[1::2])
    return mul_add(mul_add(even, x, odd), x, coefficients[0])


def odd_polynomial(x: Real, table: Table) -> Real:
    """x + x**3 P(x**2). Adding x last keeps the rounding errors of the rest small."""
    square = x * x
    return mul_add(x * square, polynomial(square, table), x)


def _horner(x: Real, coefficients: Sequence[float]) -> Real:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = mul_add(total, x, coefficient)
    return total
