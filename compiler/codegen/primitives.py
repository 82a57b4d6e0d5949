"""The LLVM instructions of each primitive. None traps, and none is poison for any input."""

from __future__ import annotations

from functools import reduce

from gradloom.compiler.codegen import math
from gradloom.compiler.codegen.builder import Builder, Type, Value, constant
from gradloom.compiler.codegen.compound import CompoundPrimitives, comparison_predicate
from gradloom.compiler.ir.dtypes import BOOL, F32, F64, I32, I64, DType
from gradloom.compiler.target import Target

ELEMENTS = {BOOL: "i1", I32: "i32", I64: "i64", F32: "float", F64: "double"}
_ON_BOOLS = {"max": "or", "xor": "xor"}  # any other is `and`


class Primitives(CompoundPrimitives[Value]):
    def __init__(self, builder: Builder, target: Target) -> None:
        self.builder, self.target = builder, target

    def apply(self, op: str, *operands: Value) -> Value:
        b, lanes = self.builder, max(operand.type.lanes for operand in operands)
        values = [b.splat(operand, lanes) for operand in operands]
        if op == "select":
            return b.select(*values)
        x, y, type = values[0], values[-1], values[0].type
        if predicate := comparison_predicate(op, type.is_float, type.element == "i1"):
            return b.compare(predicate, x, y)
        if type.element == "i1":
            if op == "not":
                return b.binary("xor", x, constant(type, True))
            return reduce(lambda p, q: b.binary(_ON_BOOLS.get(op, "and"), p, q), values)
        return self._on_floats(op, values) if type.is_float else self._on_integers(op, x, y)

    def _on_floats(self, op: str, values: list[Value]) -> Value:
        b, x, y, type = self.builder, values[0], values[-1], values[0].type
        match op:
            case "add" | "sub" | "mul" | "div":
                return b.binary(f"f{op}", x, y)
            case "neg":
                return b.let(type, f"fneg {x}")
            case "abs" | "sqrt" | "fma":
                name = {"abs": "fabs", "fma": "fmuladd"}.get(op, op)
                return b.intrinsic(f"{name}.{type.suffix}", type, *values)
            case "min" | "max":  # the first select passes on a NaN in y, the second one in x
                winner = b.select(b.compare("olt" if op == "min" else "ogt", x, y), x, y)
                return b.select(b.compare("ord", x, x), winner, x)
            case "mod" | "floordiv":
                return self._divide_floats(op, x, y)
        definition = math.define(op, type, self.target)
        b.declarations |= {**definition.declarations, definition.symbol: definition.text}
        return b.call(definition.symbol, type, *values)

    def _on_integers(self, op: str, x: Value, y: Value) -> Value:
        b, type = self.builder, x.type
        match op:
            case "add" | "sub" | "mul" | "xor":
                return b.binary(op, x, y)
            case "shift_right":
                return self._shift_right(b.binary("lshr", x, y), y, int(type.element[1:]))
            case "neg":
                return b.binary("sub", constant(type, 0), x)
            case "abs":
                return b.intrinsic(f"abs.{type.suffix}", type, x, constant(Type("i1"), False))
            case "min" | "max":
                return b.intrinsic(f"s{op}.{type.suffix}", type, x, y)
        return self._divide_integers(op, x, y)

    def _like(self, model: Value, number: float) -> Value:
        return constant(model.type, number)

    def _compare(self, predicate: str, a: Value, b: Value) -> Value:
        return self.builder.compare(predicate, a, b)

    def _truncated_quotient(self, x: Value, y: Value) -> Value:
        return self.builder.binary("sdiv", x, y)

    def cast(self, value: Value, source: DType, dtype: DType) -> Value:
        b, element = self.builder, ELEMENTS[dtype]
        if source is dtype:
            return value
        if dtype is BOOL:
            return b.compare("une" if source.is_float else "ne", value, constant(value.type, 0))
        if source is BOOL:
            return b.convert("uitofp" if dtype.is_float else "zext", value, element)
        if source.is_float and dtype.is_integer:
            return self._saturate(b.convert("fptosi", value, element), value, dtype)
        if source.is_integer and dtype.is_float:
            return b.convert("sitofp", value, element)
        wider, narrower = ("fpext", "fptrunc") if dtype.is_float else ("sext", "trunc")
        return b.convert(wider if dtype.bytes > source.bytes else narrower, value, element)

    def across_lanes(self, reducer: str, vector: Value) -> Value:
        b = self.builder
        while (half := vector.type.lanes // 2) > 1:
            halves = (b.shuffle(vector, range(start, start + half)) for start in (0, half))
            vector = self.apply(reducer, *halves)
        return self.apply(reducer, b.extract(vector, 0), b.extract(vector, 1))
