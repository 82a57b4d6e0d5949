"""The LLVM instructions of each primitive. None traps, and none is poison for any input."""

from __future__ import annotations

from functools import reduce

from gradloom.compiler.codegen import math
from gradloom.compiler.codegen.builder import Builder, Type, Value, constant
from gradloom.compiler.ir.dtypes import BOOL, F32, F64, I32, I64, DType
from gradloom.compiler.target import Target

ELEMENTS = {BOOL: "i1", I32: "i32", I64: "i64", F32: "float", F64: "double"}
_COMPARISONS = {"lt": ("olt", "slt", "ult"), "le": ("ole", "sle", "ule"), "eq": ("oeq", "eq", "eq")}


def comparison_predicate(op: str, is_float: bool, is_bool: bool) -> str | None:
    """None if the primitive does not compare. LLVM and MLIR spell these alike."""
    if op not in _COMPARISONS:
        return None
    ordered, signed, unsigned = _COMPARISONS[op]
    return ordered if is_float else unsigned if is_bool else signed


class Primitives:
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
            return reduce(lambda p, q: b.binary("or" if op == "max" else "and", p, q), values)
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
            case "mod":
                remainder = self.apply("fmod", x, y)
                return b.select(
                    self._signs_differ(remainder, y), self.apply("add", remainder, y), remainder
                )
            case "floordiv":  # from the exact remainder, as in Python
                remainder, zero = self.apply("fmod", x, y), constant(type, 0)
                whole = self.apply("round", self.apply("div", self.apply("sub", x, remainder), y))
                borrow = b.select(self._signs_differ(remainder, y), constant(type, 1), zero)
                return b.select(
                    b.compare("oeq", y, zero),
                    self.apply("div", x, y),
                    self.apply("sub", whole, borrow),
                )
        definition = math.define(op, type, self.target)
        b.declarations |= {**definition.declarations, definition.symbol: definition.text}
        return b.call(definition.symbol, type, *values)

    def _on_integers(self, op: str, x: Value, y: Value) -> Value:
        b, type = self.builder, x.type
        zero, one = constant(type, 0), constant(type, 1)
        match op:
            case "add" | "sub" | "mul" | "xor":
                return b.binary(op, x, y)
            case "shift_right":  # LLVM's shift is poison for a count outside the width
                fits = b.compare("ult", y, constant(type, 32 if type.element == "i32" else 64))
                return b.select(fits, b.binary("lshr", x, y), zero)
            case "neg":
                return b.binary("sub", zero, x)
            case "abs":
                return b.intrinsic(f"abs.{type.suffix}", type, x, constant(Type("i1"), False))
            case "min" | "max":
                return b.intrinsic(f"s{op}.{type.suffix}", type, x, y)
        # Dividing by 0, or the lowest integer by -1, would trap: divide by 1, and mend the result.
        is_special = b.compare("ule", b.binary("add", y, one), one)
        divisor = b.select(is_special, one, y)
        quotient = b.binary("sdiv", x, divisor)
        remainder = b.binary("sub", x, b.binary("mul", quotient, divisor))
        borrows = self._signs_differ(remainder, y)
        if op == "mod":
            return b.binary("add", remainder, b.select(borrows, y, zero))
        rounded_down = b.binary("sub", quotient, b.select(borrows, one, zero))
        return b.select(is_special, b.binary("mul", x, y), rounded_down)

    def _signs_differ(self, remainder: Value, divisor: Value) -> Value:
        b, zero = self.builder, constant(remainder.type, 0)
        opposite = b.binary(
            "xor", self.apply("lt", remainder, zero), self.apply("lt", divisor, zero)
        )
        return b.binary("and", opposite, self.apply("not", self.apply("eq", remainder, zero)))

    def cast(self, value: Value, source: DType, dtype: DType) -> Value:
        b, element = self.builder, ELEMENTS[dtype]
        if source is dtype:
            return value
        if dtype is BOOL:
            return b.compare("une" if source.is_float else "ne", value, constant(value.type, 0))
        if source is BOOL:
            return b.convert("uitofp" if dtype.is_float else "zext", value, element)
        if source.is_float and dtype.is_integer:
            return self._saturate(value, dtype)
        if source.is_integer and dtype.is_float:
            return b.convert("sitofp", value, element)
        wider, narrower = ("fpext", "fptrunc") if dtype.is_float else ("sext", "trunc")
        return b.convert(wider if dtype.bytes > source.bytes else narrower, value, element)

    def _saturate(self, value: Value, dtype: DType) -> Value:
        """LLVM has an intrinsic for this, but runs it one lane at a time on x86."""
        b, limit = self.builder, -float(dtype.lowest)
        result = b.convert("fptosi", value, ELEMENTS[dtype])
        for predicate, bound, replacement in (
            ("oge", limit, dtype.highest),
            ("olt", -limit, dtype.lowest),
            ("uno", 0.0, 0),
        ):
            applies = b.compare(predicate, value, constant(value.type, bound))
            result = b.select(applies, constant(result.type, replacement), result)
        return result

    def across_lanes(self, reducer: str, vector: Value) -> Value:
        b = self.builder
        while (half := vector.type.lanes // 2) > 1:
            halves = (b.shuffle(vector, range(start, start + half)) for start in (0, half))
            vector = self.apply(reducer, *halves)
        return self.apply(reducer, b.extract(vector, 0), b.extract(vector, 1))
