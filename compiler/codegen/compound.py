"""The primitives that no instruction computes as we define them, built from those that one does.

LLVM IR and MLIR have the same gaps, and spell their comparisons alike, so both emitters use these.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from gradloom.compiler.ir.dtypes import DType

V = TypeVar("V")  # an emitter's kind of value

_COMPARISONS = {"lt": ("olt", "slt", "ult"), "le": ("ole", "sle", "ule"), "eq": ("oeq", "eq", "eq")}


def comparison_predicate(op: str, is_float: bool, is_bool: bool) -> str | None:
    """None if the primitive does not compare."""
    if op not in _COMPARISONS:
        return None
    ordered, signed, unsigned = _COMPARISONS[op]
    return ordered if is_float else unsigned if is_bool else signed


class CompoundPrimitives(ABC, Generic[V]):
    @abstractmethod
    def apply(self, op: str, *operands: V) -> V: ...

    @abstractmethod
    def _like(self, model: V, number: float) -> V:
        """A constant of the same type."""

    @abstractmethod
    def _compare(self, predicate: str, a: V, b: V) -> V: ...

    @abstractmethod
    def _truncated_quotient(self, x: V, y: V) -> V: ...

    def _divide_floats(self, op: str, x: V, y: V) -> V:
        """`floordiv` or `mod`, from the exact remainder, as in Python."""
        apply, zero = self.apply, self._like(x, 0)
        remainder = apply("fmod", x, y)
        if op == "mod":
            borrows = self._signs_differ(remainder, y)
            return apply("select", borrows, apply("add", remainder, y), remainder)
        whole = apply("round", apply("div", apply("sub", x, remainder), y))
        borrow = apply("select", self._signs_differ(remainder, y), self._like(x, 1), zero)
        return apply(
            "select", apply("eq", y, zero), apply("div", x, y), apply("sub", whole, borrow)
        )

    def _divide_integers(self, op: str, x: V, y: V) -> V:
        """Dividing by 0, or the lowest integer by -1, would trap: divide by 1, and mend that."""
        apply, zero, one = self.apply, self._like(x, 0), self._like(x, 1)
        is_special = self._compare("ule", apply("add", y, one), one)
        divisor = apply("select", is_special, one, y)
        quotient = self._truncated_quotient(x, divisor)
        remainder = apply("sub", x, apply("mul", quotient, divisor))
        borrows = self._signs_differ(remainder, y)
        if op == "mod":
            return apply("add", remainder, apply("select", borrows, y, zero))
        rounded_down = apply("sub", quotient, apply("select", borrows, one, zero))
        return apply("select", is_special, apply("mul", x, y), rounded_down)

    def _signs_differ(self, remainder: V, divisor: V) -> V:
        apply, zero = self.apply, self._like(remainder, 0)
        opposite = apply("xor", apply("lt", remainder, zero), apply("lt", divisor, zero))
        return apply("and", opposite, apply("not", apply("eq", remainder, zero)))

    def _shift_right(self, shifted: V, count: V, width: int) -> V:
        """Mends the plain shift, which is poison for a count outside the width."""
        fits = self._compare("ult", count, self._like(count, width))
        return self.apply("select", fits, shifted, self._like(shifted, 0))

    def _saturate(self, converted: V, value: V, dtype: DType) -> V:
        """Mends the plain conversion. LLVM's saturating one runs a lane at a time on x86."""
        limit = -float(dtype.lowest)
        for predicate, bound, replacement in (
            ("oge", limit, dtype.highest),
            ("olt", -limit, dtype.lowest),
            ("uno", 0.0, 0),
        ):
            applies = self._compare(predicate, value, self._like(value, bound))
            converted = self.apply("select", applies, self._like(converted, replacement), converted)
        return converted
