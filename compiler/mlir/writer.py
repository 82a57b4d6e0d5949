"""Writes the text of one MLIR function."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import isfinite

import numpy as np

from gradloom.compiler.codegen.builder import identifier
from gradloom.compiler.ir.dtypes import BOOL, DTYPE_NAMES, DType
from gradloom.compiler.ir.expr import Tensor


@dataclass(frozen=True)
class Type:
    """A scalar such as `f32`, `i1` or `index`, or with more than one lane, a vector of them."""

    element: str
    lanes: int = 1

    def __str__(self) -> str:
        return self.element if self.lanes == 1 else f"vector<{self.lanes}x{self.element}>"

    @property
    def is_float(self) -> bool:
        return self.element.startswith("f")

    def of(self, element: str) -> Type:
        return Type(element, self.lanes)


INDEX = Type("index")


@dataclass(frozen=True)
class Value:
    type: Type
    name: str

    def __str__(self) -> str:
        return self.name


def element_of(dtype: DType) -> str:
    return "i1" if dtype is BOOL else str(dtype)


def stored_element(dtype: DType) -> str:
    return "i8" if dtype is BOOL else str(dtype)


def memref_of(tensor: Tensor) -> Type:
    return Type(f"memref<{tensor.size}x{stored_element(tensor.dtype)}>")


def listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items))


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.known: ChainMap[Hashable, Value] = ChainMap()  # the values in reach, by their meaning
        self._uses: Counter[str] = Counter()
        self._indent = "  "

    def fresh(self, type: Type, hint: str) -> Value:
        name = identifier(hint)
        self._uses[name] += 1
        return Value(type, f"%{name}" if self._uses[name] == 1 else f"%{name}-{self._uses[name]}")

    def do(self, operation: str) -> None:
        self.lines.append(self._indent + operation)

    def let(self, type: Type, operation: str, hint: str = "") -> Value:
        """Without a hint, the result is named after the operation."""
        value = self.fresh(type, hint or operation.partition(" ")[0].partition(".")[2])
        self.do(f"{value} = {operation}")
        return value

    def pure(self, type: Type, operation: str, hint: str = "") -> Value:
        """As `let`, for an operation that need not be repeated."""
        if operation not in self.known:
            self.known[operation] = self.let(type, operation, hint)
        return self.known[operation]

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Forgets what was computed inside."""
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents

    @contextmanager
    def region(self, opening: str) -> Iterator[None]:
        self.do(f"{opening} {{")
        self._indent += "  "
        with self.scope():
            yield
        self._indent = self._indent[:-2]
        self.do("}")

    def constant(self, type: Type, *numbers: float) -> Value:
        """One number for all lanes, or one for each."""
        texts = [_literal(type.element, number) for number in numbers]
        text = texts[0] if len(texts) == 1 else f"[{listed(texts)}]"
        hint = f"c{text}" if text.isdecimal() and type == INDEX else "constant"
        if type == Type("i1"):
            return self.pure(type, f"arith.constant {text}", text)
        text = text if type.lanes == 1 else f"dense<{text}>"
        return self.pure(type, f"arith.constant {text} : {type}", hint)

    def operate(self, name: str, *operands: Value) -> Value:
        """An operation whose operands and result have one type."""
        type = operands[0].type
        return self.pure(type, f"{name} {listed(operands)} : {type}")

    def compare(self, predicate: str, a: Value, b: Value) -> Value:
        name = "arith.cmpf" if a.type.is_float else "arith.cmpi"
        return self.pure(a.type.of("i1"), f"{name} {predicate}, {a}, {b} : {a.type}", predicate)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        return self.pure(a.type, f"arith.select {condition}, {a}, {b} : {condition.type}, {a.type}")

    def convert(self, name: str, value: Value, element: str) -> Value:
        type = value.type.of(element)
        return value if type == value.type else self._change(name, value, type)

    def splat(self, value: Value, lanes: int) -> Value:
        type = Type(value.type.element, lanes)
        return value if type == value.type else self._change("vector.broadcast", value, type)

    def _change(self, name: str, value: Value, type: Type) -> Value:
        return self.pure(type, f"{name} {value} : {value.type} to {type}")


def _literal(element: str, number: float) -> str:
    if element == "i1":
        return "true" if number else "false"
    if not Type(element).is_float:
        return str(int(number))
    if isfinite(number):
        return np.format_float_scientific(float(number), trim="0")
    # Infinities and NaNs have no spelling but their bits.
    return "0x" + np.array(number, DTYPE_NAMES[element].numpy.newbyteorder(">")).tobytes().hex()
