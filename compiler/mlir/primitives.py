"""The MLIR operations of each primitive. As in the machine code, none traps or gives poison."""

from __future__ import annotations

from functools import reduce

from gradloom.compiler.codegen.compound import CompoundPrimitives, comparison_predicate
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
_ON_BOOLS = {"max": "arith.ori", "xor": "arith.xori"}  # any other is `and`
_ON_INTEGERS = {
    **{op: f"arith.{op}i" for op in ("add", "sub", "mul", "xor")},
    "min": "arith.minsi",
    "max": "arith.maxsi",
    "abs": "math.absi",
}


class Primitives(CompoundPrimitives[Value]):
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
            name = _ON_BOOLS.get(op, "arith.andi")
            return reduce(lambda p, q: w.operate(name, p, q), values)
        if op in ("mod", "floordiv"):
            return (self._divide_floats if type.is_float else self._divide_integers)(op, x, y)
        if type.is_float:
            return w.operate(_ON_FLOATS.get(op, f"math.{op}"), *values)
        if op == "neg":
            return self.apply("sub", w.constant(type, 0), x)
        if op == "shift_right":
            return self._shift_right(w.operate("arith.shrui", x, y), y, int(type.element[1:]))
        return w.operate(_ON_INTEGERS[op], *values)

    def _like(self, model: Value, number: float) -> Value:
        return self.writer.constant(model.type, number)

    def _compare(self, predicate: str, a: Value, b: Value) -> Value:
        return self.writer.compare(predicate, a, b)

    def _truncated_quotient(self, x: Value, y: Value) -> Value:
        return self.writer.operate("arith.divsi", x, y)

    def cast(self, value: Value, source: DType, dtype: DType) -> Value:
        w, element = self.writer, element_of(dtype)
        if dtype is BOOL:
            return w.compare("une" if source.is_float else "ne", value, w.constant(value.type, 0))
        if source is BOOL:
            return w.convert("arith.uitofp" if dtype.is_float else "arith.extui", value, element)
        if source.is_float and dtype.is_integer:
            return self._saturate(w.convert("arith.fptosi", value, element), value, dtype)
        if source.is_integer and dtype.is_float:
            return w.convert("arith.sitofp", value, element)
        wider, narrower = ("extf", "truncf") if dtype.is_float else ("extsi", "trunci")
        name = wider if dtype.bytes > source.bytes else narrower
        return w.convert(f"arith.{name}", value, element)

    def across_lanes(self, reducer: str, vector: Value) -> Value:
        type, kind = Type(vector.type.element), reducer
        if type.element == "i1":
            kind = "or" if reducer == "max" else "and"
        elif reducer in ("min", "max"):
            kind += "imumf" if type.is_float else "si"
        operation = f"vector.reduction <{kind}>, {vector} : {vector.type} into {type}"
        return self.writer.pure(type, operation)
