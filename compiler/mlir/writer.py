"""Writes the text of one MLIR function. The `arith` dialect is LLVM's arithmetic, renamed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from math import isfinite

import numpy as np

from gradloom.compiler.codegen.backend import stored_element
from gradloom.compiler.codegen.builder import I1, Type, Value, Writer
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.shapes import is_fixed, volume

INDEX = Type("index")

_FLOATS = {"float": "f32", "double": "f64"}
_OPCODES = {
    **{op: f"{op}i" for op in ("add", "sub", "mul", "and", "or", "xor", "shl", "trunc")},
    **{f"f{op}": f"{op}f" for op in ("add", "sub", "mul", "div")},
    **{op: op for op in ("uitofp", "sitofp", "fptosi", "bitcast")},
    "sdiv": "divsi",
    "udiv": "divui",
    "urem": "remui",
    "ashr": "shrsi",
    "lshr": "shrui",
    "sext": "extsi",
    "zext": "extui",
    "fpext": "extf",
    "fptrunc": "truncf",
}


def spelled(type: Type) -> str:
    element = _FLOATS.get(type.element, type.element)
    return element if type.lanes == 1 else f"vector<{type.lanes}x{element}>"


def names(values: Iterable[Value]) -> str:
    return ", ".join(value.name for value in values)


def types(values: Iterable[Value]) -> str:
    return ", ".join(spelled(value.type) for value in values)


def memref_of(tensor: Tensor) -> Type:
    length = volume(tensor.stored_shape) if is_fixed(tensor.stored_shape) else "?"
    return Type(f"memref<{length}x{spelled(Type(stored_element(tensor.dtype)))}>")


class MlirWriter(Writer):
    def __init__(self) -> None:
        super().__init__()
        self._constants: dict[str, Value] = {}  # by their operations, which open the function

    def function(self, header: str, ending: str) -> str:
        constants = (f"  {value.name} = {text}" for text, value in self._constants.items())
        return "\n".join([f"func.func {header} {{", *constants, *self.lines, f"  {ending}", "}"])

    @contextmanager
    def region(self, opening: str) -> Iterator[None]:
        self.do(f"{opening} {{")
        first = len(self.lines)
        yield
        self.lines[first:] = [line and f"  {line}" for line in self.lines[first:]]
        self.do("}")

    def comment(self, line: str) -> None:
        self.do(f"// {line}")

    def constant(self, type: Type, number: float) -> Value:
        return self._constant(type, _literal(type.element, number))

    def constant_vector(self, element: str, numbers: Sequence[float]) -> Value:
        items = ", ".join(_literal(element, number) for number in numbers)
        return self._constant(Type(element, len(numbers)), f"[{items}]")

    def _constant(self, type: Type, literal: str) -> Value:
        text = literal if type.lanes == 1 else f"dense<{literal}>"
        operation = f"arith.constant {text}" + f" : {spelled(type)}" * (type != I1)
        if operation not in self._constants:
            hint = f"c{literal}" if literal.isdecimal() and type == INDEX else "constant"
            self._constants[operation] = self.parameter(type, hint)
        return self._constants[operation]

    def operate(self, name: str, operands: Sequence[Value], hint: str = "") -> Value:
        """An operation whose operands and result have one type."""
        type, hint = operands[0].type, hint or name.partition(".")[2]
        return self.let(type, f"{name} {names(operands)} : {spelled(type)}", hint)

    def binary(self, opcode: str, a: Value, b: Value, hint: str = "") -> Value:
        return self.operate(f"arith.{_OPCODES[opcode]}", [a, b], hint)

    def compare(self, predicate: str, a: Value, b: Value) -> Value:
        name = "arith.cmpf" if a.type.is_float else "arith.cmpi"
        operation = f"{name} {predicate}, {names([a, b])} : {spelled(a.type)}"
        return self.let(a.type.of("i1"), operation, predicate)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        operation = f"arith.select {names([condition, a, b])} : {types([condition, a])}"
        return self.let(a.type, operation, "select")

    def convert(self, opcode: str, value: Value, element: str) -> Value:
        name = "index_cast" if INDEX.element in (value.type.element, element) else _OPCODES[opcode]
        return self._change(f"arith.{name}", value, value.type.of(element))

    def extract(self, vector: Value, lane: int) -> Value:
        if vector.type.lanes == 1:
            return vector
        type = Type(vector.type.element)
        signature = f"{spelled(type)} from {spelled(vector.type)}"
        return self.let(type, f"vector.extract {vector.name}[{lane}] : {signature}", "lane")

    def splat(self, value: Value, lanes: int) -> Value:
        type = Type(value.type.element, lanes)
        return value if type == value.type else self._change("vector.broadcast", value, type)

    def _change(self, name: str, value: Value, type: Type) -> Value:
        operation = f"{name} {value.name} : {spelled(value.type)} to {spelled(type)}"
        return self.let(type, operation, name.partition(".")[2])


def _literal(element: str, number: float) -> str:
    if element == "i1":
        return "true" if number else "false"
    if element not in _FLOATS:
        return str(int(number))
    if isfinite(number):
        return np.format_float_scientific(float(number), trim="0")
    # Infinities and NaNs have no spelling but their bits.
    return "0x" + np.array(number, ">f4" if element == "float" else ">f8").tobytes().hex()
