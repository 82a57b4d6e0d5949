"""The MLIR operations of each primitive. As in the machine code, none traps or gives poison."""

from __future__ import annotations

from functools import reduce

from gradloom.compiler.codegen.primitives import comparison_predicate
from gradloom.compiler.ir.dtypes import BOOL, DType
from gradloom.compiler.mlir.writer import Type, Value, Writer, element_of

# Any other built-in has the same name in the `math` dialect.
_ON_FLOATS = {
    **{op: f"arith.{op}f" for op in ("add", "sub", "mul", "div", "neg")},
    "min": "arith.minimumf",
    "max": "arith.maximumf",
    "fmod": "arith.remf",
    "abs": "math.absf",
    "pow": "math.powf",
    "round": "math.roundeven",
}
_ON_INTEGERS = {
    **{op: f"arith.{op}i" for op in ("add", "sub", "mul", "xor")},
    "min": "arith.minsi",
    "max": "arith.maxsi",
    "abs": "math.absi",
}


class Primitives:
    def __init__(self, writer: Writer) -> None:
        self.writer = writer

    def apply(self, op: str, *operands: Value) -> Value:
        w, lanes = self.writer, max(operand.type.lanes for operand in operands)
        values = [w.splat(operand, lanes) for operand in operands]
        if op == "select":
            return w.select(*values)
        x, y, type = values[0], values[-1], values[0].type
        if predicate := comparison_predicate(op, type.is_float, type.element == "i1"):
            return w.compare(predicate, x, y)
        if op == "not":
            return w.operate("arith.xori", x, w.constant(type, True))
        if type.element == "i1":
            name = "arith.ori" if op == "max" else "arith.andi"
            return reduce(lambda p, q: w.operate(name, p, q), values)
        if op in ("mod", "floordiv"):
            return (self._divide_floats if type.is_float else self._divide_integers)(op, x, y)
        if type.is_float:
            return w.operate(_ON_FLOATS.get(op, f"math.{op}"), *values)
        if op == "neg":
            return self.apply("sub", w.constant(type, 0), x)
        if op == "shift_right":
            fits = w.compare("ult", y, w.constant(type, 32 if type.element == "i32" else 64))
            return w.select(fits, w.operate("arith.shrui", x, y), w.constant(type, 0))
        return w.operate(_ON_INTEGERS[op], *values)

    def _divide_floats(self, op: str, x: Value, y: Value) -> Value:
        remainder = self.apply("fmod", x, y)
        if op == "mod":
            return self._modulus(remainder, y)
        whole = self.apply("round", self.apply("div", self.apply("sub", x, remainder), y))
        is_by_zero = self.apply("eq", y, self.writer.constant(y.type, 0))
        return self.writer.select(
            is_by_zero, self.apply("div", x, y), self._rounded_down(whole, remainder, y)
        )

    def _divide_integers(self, op: str, x: Value, y: Value) -> Value:
        """Dividing by 0, or the lowest integer by -1, is undefined: divide by 1, and mend that."""
        w, one = self.writer, self.writer.constant(x.type, 1)
        is_special = w.compare("ule", self.apply("add", y, one), one)
        divisor = w.select(is_special, one, y)
        remainder = w.operate("arith.remsi", x, divisor)
        if op == "mod":
            return self._modulus(remainder, y)
        quotient = self._rounded_down(w.operate("arith.divsi", x, divisor), remainder, y)
        return w.select(is_special, self.apply("mul", x, y), quotient)

    def _modulus(self, remainder: Value, divisor: Value) -> Value:
        wrapped = self.apply("add", remainder, divisor)
        return self.writer.select(self._signs_differ(remainder, divisor), wrapped, remainder)

    def _rounded_down(self, quotient: Value, remainder: Value, divisor: Value) -> Value:
        less = self.apply("sub", quotient, self.writer.constant(quotient.type, 1))
        return self.writer.select(self._signs_differ(remainder, divisor), less, quotient)

    def _signs_differ(self, remainder: Value, divisor: Value) -> Value:
        zero = self.writer.constant(remainder.type, 0)
        signs = (self.apply("lt", value, zero) for value in (remainder, divisor))
        opposite = self.writer.operate("arith.xori", *signs)
        return self.apply("and", opposite, self.apply("not", self.apply("eq", remainder, zero)))

    def cast(self, value: Value, source: DType, dtype: DType) -> Value:
        w, element = self.writer, element_of(dtype)
        if dtype is BOOL:
            return w.compare("une" if source.is_float else "ne", value, w.constant(value.type, 0))
        if source is BOOL:
            return w.convert("arith.uitofp" if dtype.is_float else "arith.extui", value, element)
        if source.is_float and dtype.is_integer:
            return self._saturate(value, dtype)
        if source.is_integer and dtype.is_float:
            return w.convert("arith.sitofp", value, element)
        wider, narrower = ("extf", "truncf") if dtype.is_float else ("extsi", "trunci")
        name = wider if dtype.bytes > source.bytes else narrower
        return w.convert(f"arith.{name}", value, element)

    def _saturate(self, value: Value, dtype: DType) -> Value:
        w, limit = self.writer, -float(dtype.lowest)
        result = w.convert("arith.fptosi", value, element_of(dtype))
        for predicate, bound, replacement in (
            ("oge", limit, dtype.highest),
            ("olt", -limit, dtype.lowest),
            ("uno", 0.0, 0),
        ):
            applies = w.compare(predicate, value, w.constant(value.type, bound))
            result = w.select(applies, w.constant(result.type, replacement), result)
        return result

    def across_lanes(self, reducer: str, vector: Value) -> Value:
        type, kind = Type(vector.type.element), reducer
        if type.element == "i1":
            kind = "or" if reducer == "max" else "and"
        elif reducer in ("min", "max"):
            kind += "imumf" if type.is_float else "si"
        operation = f"vector.reduction <{kind}>, {vector} : {vector.type} into {type}"
        return self.writer.pure(type, operation)
