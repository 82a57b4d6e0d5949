"""The instructions of each primitive, for any back end. None traps, or is poison for any input."""

from __future__ import annotations

from functools import reduce

from gradloom.compiler.codegen.backend import Backend
from gradloom.compiler.codegen.builder import ELEMENTS, Value
from gradloom.compiler.codegen.narrow import Conversions
from gradloom.compiler.ir.bits import SAME_WIDTH
from gradloom.compiler.ir.dtypes import BOOL, DType
from gradloom.compiler.ir.words import ON_WORDS

_COMPARISONS = {"lt": ("olt", "slt", "ult"), "le": ("ole", "sle", "ule"), "eq": ("oeq", "eq", "eq")}
_ON_BOOLS = {"max": "or", "bit_xor": "xor"}  # any other is `and`
_BITWISE = {"bit_and": "and", "bit_or": "or", "bit_xor": "xor"}
_SHIFTS = {"shift_left": "shl", "shift_right": "ashr", "shift_right_logical": "lshr"}
_BIT_CASTS = {ELEMENTS[source]: ELEMENTS[dtype] for source, dtype in SAME_WIDTH.items()}


class Primitives:
    def __init__(self, backend: Backend) -> None:
        self.backend, self.writer = backend, backend.writer

    def apply(self, op: str, *operands: Value) -> Value:
        w, lanes = self.writer, max([operand.type.lanes for operand in operands])
        values = [w.splat(operand, lanes) for operand in operands]
        x, y = values[0], values[-1]
        is_float, is_bool = x.type.is_float, x.type.element == "i1"
        match op:
            case "select":
                return w.select(*values)
            case "lt" | "le" | "eq":
                ordered, signed, unsigned = _COMPARISONS[op]
                return w.compare(ordered if is_float else unsigned if is_bool else signed, x, y)
            case "not":
                return w.binary("xor", x, self._like(x, True))
            case _ if is_bool:
                return reduce(lambda p, q: w.binary(_ON_BOOLS.get(op, "and"), p, q), values)
            case "add" | "sub" | "mul" | "div":
                return w.binary(f"f{op}" if is_float else op, x, y)
            case "mod" | "floordiv":
                return (self._divide_floats if is_float else self._divide_integers)(op, x, y)
            case "neg" if not is_float:
                return w.binary("sub", self._like(x, 0), x)
            case _ if op in _BITWISE:
                return w.binary(_BITWISE[op], x, y)
            case _ if op in _SHIFTS:
                return self._shift(_SHIFTS[op], x, y)
            case _ if op in ON_WORDS:
                return self.backend.on_words(op, values)
            case "bit_cast":
                return w.convert("bitcast", x, _BIT_CASTS[x.type.element])
        return self.backend.built_in(op, values)

    def cast(self, value: Value, source: DType, dtype: DType) -> Value:
        w, element = self.writer, ELEMENTS[dtype]
        if source is dtype:
            return value
        if source.is_narrow:
            return Conversions(self.backend).widened(value, source)
        if dtype.is_narrow and dtype.is_float:
            return Conversions(self.backend).rounded(value, dtype)
        if dtype.is_narrow and source.is_float:
            return w.convert(
                "trunc", w.convert("fptosi", self._clamped(value, dtype), "i32"), element
            )
        if dtype is BOOL:
            return w.compare("une" if source.is_float else "ne", value, self._like(value, 0))
        if source is BOOL:
            return w.convert("uitofp" if dtype.is_float else "zext", value, element)
        if source.is_float and dtype.is_integer:
            return self._saturate(w.convert("fptosi", value, element), value, dtype)
        if source.is_integer and dtype.is_float:
            return w.convert("sitofp", value, element)
        wider, narrower = ("fpext", "fptrunc") if dtype.is_float else ("sext", "trunc")
        return w.convert(wider if dtype.bytes > source.bytes else narrower, value, element)

    def _like(self, model: Value, number: float) -> Value:
        return self.writer.constant(model.type, number)

    def _shift(self, opcode: str, x: Value, count: Value) -> Value:
        """The plain shift is poison for a count outside the width."""
        w, width = self.writer, int(x.type.element[1:])
        fits = w.compare("ult", count, self._like(count, width))
        if opcode == "ashr":
            return w.binary(opcode, x, w.select(fits, count, self._like(count, width - 1)))
        return w.select(fits, w.binary(opcode, x, count), self._like(x, 0))

    def _divide_floats(self, op: str, x: Value, y: Value) -> Value:
        """`floordiv` or `mod`, from the exact remainder: as in Python, down to a zero's sign."""
        apply, zero = self.apply, self._like(x, 0)
        remainder = apply("fmod", x, y)
        borrows = self._signs_differ(remainder, y)
        if op == "mod":
            result = apply("select", borrows, apply("add", remainder, y), remainder)
            signed_zero = apply("select", apply("lt", y, zero), self._like(x, -0.0), zero)
        else:
            ratio, whole = apply("div", x, y), apply("div", apply("sub", x, remainder), y)
            borrow = apply("select", borrows, self._like(x, 1), zero)
            floored = apply("sub", apply("round", whole), borrow)
            result = apply("select", apply("eq", y, zero), ratio, floored)
            signed_zero = apply("mul", ratio, zero)
        return apply("select", apply("eq", result, zero), signed_zero, result)

    def _divide_integers(self, op: str, x: Value, y: Value) -> Value:
        """Dividing by 0, or the lowest integer by -1, would trap: divide by 1, and mend that."""
        apply, zero, one = self.apply, self._like(x, 0), self._like(x, 1)
        is_special = self.writer.compare("ule", apply("add", y, one), one)
        divisor = apply("select", is_special, one, y)
        quotient = self.writer.binary("sdiv", x, divisor)
        remainder = apply("sub", x, apply("mul", quotient, divisor))
        borrows = self._signs_differ(remainder, y)
        if op == "mod":
            return apply("add", remainder, apply("select", borrows, y, zero))
        rounded_down = apply("sub", quotient, apply("select", borrows, one, zero))
        return apply("select", is_special, apply("mul", x, y), rounded_down)

    def _signs_differ(self, remainder: Value, divisor: Value) -> Value:
        apply, zero = self.apply, self._like(remainder, 0)
        opposite = apply("bit_xor", apply("lt", remainder, zero), apply("lt", divisor, zero))
        return apply("and", opposite, apply("not", apply("eq", remainder, zero)))

    def _clamped(self, value: Value, dtype: DType) -> Value:
        """To the range of a narrow integer, with 0 for NaN."""
        w = self.writer
        value = w.select(w.compare("ord", value, value), value, self._like(value, 0))
        for predicate, number in (("ogt", dtype.lowest), ("olt", dtype.highest)):
            limit = self._like(value, number)
            value = w.select(w.compare(predicate, value, limit), value, limit)
        return value

    def _saturate(self, converted: Value, value: Value, dtype: DType) -> Value:
        """Mends the plain conversion. LLVM's saturating one runs a lane at a time on x86."""
        limit = -float(dtype.lowest)
        for predicate, bound, replacement in (
            ("oge", limit, dtype.highest),
            ("olt", -limit, dtype.lowest),
            ("uno", 0.0, 0),
        ):
            applies = self.writer.compare(predicate, value, self._like(value, bound))
            converted = self.apply("select", applies, self._like(converted, replacement), converted)
        return converted
