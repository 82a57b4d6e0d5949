"""Writes the text of one function. Text is several times cheaper than `llvmlite.ir`.

Types, values and opcodes are spelled as in LLVM IR, and the writer of MLIR translates them.
"""

from __future__ import annotations

import re
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import NamedTuple

from gradloom.compiler.ir.dtypes import DType

ELEMENTS = {
    DType.BOOL: "i1",
    DType.I32: "i32",
    DType.I64: "i64",
    DType.F32: "float",
    DType.F64: "double",
    **{dtype: f"i{8 * dtype.bytes}" for dtype in DType if dtype.is_narrow},  # as their bits
}
_SUFFIXES = {"float": "f32", "double": "f64", "ptr": "p0"}


class Type(NamedTuple):
    """A scalar such as `float`, `i1` or `ptr`, or with more than one lane, a vector of them."""

    element: str
    lanes: int = 1

    @cache  # noqa: B019 (there are few types)
    def __str__(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"

    @property
    def is_float(self) -> bool:
        return self.element in ("float", "double")

    @property
    def suffix(self) -> str:
        """As in the names of overloaded intrinsics: `f32`, `v8f32`."""
        element = _SUFFIXES.get(self.element, self.element)
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def of(self, element: str) -> Type:
        return Type(element, self.lanes)


I1, I32, I64, PTR, VOID = Type("i1"), Type("i32"), Type("i64"), Type("ptr"), Type("void")


class Value(NamedTuple):
    type: Type
    name: str

    def __str__(self) -> str:
        return f"{self.type!s} {self.name}"

    @property
    def stem(self) -> str:
        """The hint that its name was made from."""
        return self.name[1:].partition("-")[0]


class Definition(NamedTuple):
    """One LLVM function, and by symbol, the module-level text that it refers to."""

    symbol: str
    text: str
    declarations: Mapping[str, str]


def constant(type: Type, number: float) -> Value:
    """The same number in every lane."""
    is_unique = isinstance(number, int) or number != 0  # -0.0 equals 0.0
    return (_cached_constant if is_unique else _constant)(type, number)


def _constant(type: Type, number: float) -> Value:
    text = _literal(type.element, number)
    return Value(type, text if type.lanes == 1 else f"splat ({type.element} {text})")


_cached_constant = lru_cache(maxsize=1024)(_constant)


def constant_vector(element: str, numbers: Sequence[float]) -> Value:
    items = ", ".join(f"{element} {_literal(element, number)}" for number in numbers)
    return Value(Type(element, len(numbers)), f"<{items}>")


def _literal(element: str, number: float) -> str:
    if element == "i1":
        return "true" if number else "false"
    if element not in ("float", "double"):
        return str(int(number))
    if element == "float":
        (number,) = struct.unpack("f", struct.pack("f", number))
    decimal = f"{number:.6e}"
    if decimal[-1].isdigit() and float(decimal) == number:
        return decimal
    # LLVM takes a decimal only if it is exact, and spells both widths as the bits of a double.
    return "0x" + struct.pack(">d", number).hex().upper()


@lru_cache(maxsize=4096)
def identifier(text: str) -> str:
    """A user's name, reduced to the characters that LLVM takes unquoted."""
    # LLVM cuts a local name at 1,024 characters, and with them the number that makes it unique.
    return re.sub(r"[^A-Za-z0-9_.]|^(?=\d|$)", "_", text[:200])


class Writer(ABC):
    """Appends instructions to `lines`, which a caller may swap to write somewhere else."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._uses: dict[str, int] = {}

    def fresh(self, hint: str) -> str:
        name = identifier(hint)
        self._uses[name] = uses = self._uses.get(name, 0) + 1
        return name if uses == 1 else f"{name}-{uses}"

    def parameter(self, type: Type, hint: str) -> Value:
        """A new name for a value that no `let` defines, such as a function's or a region's."""
        return Value(type, f"%{self.fresh(hint)}")

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def let(self, type: Type, instruction: str, hint: str = "") -> Value:
        """Without a hint, the result is named after its opcode."""
        name = f"%{self.fresh(hint or instruction.partition(' ')[0])}"
        self.lines.append(f"  {name} = {instruction}")
        return Value(type, name)

    @abstractmethod
    def comment(self, line: str) -> None: ...

    @abstractmethod
    def constant(self, type: Type, number: float) -> Value: ...

    @abstractmethod
    def constant_vector(self, element: str, numbers: Sequence[float]) -> Value: ...

    @abstractmethod
    def binary(self, opcode: str, a: Value, b: Value, hint: str = "") -> Value: ...

    @abstractmethod
    def compare(self, predicate: str, a: Value, b: Value) -> Value: ...

    @abstractmethod
    def select(self, condition: Value, a: Value, b: Value) -> Value: ...

    @abstractmethod
    def convert(self, opcode: str, value: Value, element: str) -> Value: ...

    @abstractmethod
    def extract(self, vector: Value, lane: int) -> Value: ...

    @abstractmethod
    def splat(self, value: Value, lanes: int) -> Value: ...


class Builder(Writer):
    """The writer of LLVM IR."""

    constant, constant_vector = staticmethod(constant), staticmethod(constant_vector)

    def __init__(self) -> None:
        super().__init__()
        self.declarations: dict[str, str] = {}

    def define(
        self,
        symbol: str,
        parameters: Sequence[Value],
        result: Value | None = None,
        attributes: str = "#0",
        is_exported: bool = False,
    ) -> Definition:
        """The function whose body is what has been written, and then a return."""
        opening = "define" if is_exported else "define internal"
        signature = f"{result.type if result else VOID} @{symbol}({_listed(parameters)})"
        lines = [f"{opening} {signature} {attributes} {{", *self.lines, f"  ret {result or VOID}"]
        return Definition(symbol, "\n".join([*lines, "}"]), self.declarations)

    def comment(self, line: str) -> None:
        self.do(f"; {line}")

    def label(self, name: str) -> None:
        self.lines.append(f"{name}:")

    @contextmanager
    def either(self, condition: Value) -> Iterator[Callable[[], None]]:
        """Surrounds what runs if it holds, and after a call of what it gives, what runs if not."""
        then, done = self.fresh("then"), self.fresh("endif")
        pending = [self.fresh("else")]

        def otherwise() -> None:
            self.do(f"br label %{done}")
            self.label(pending.pop())

        self.do(f"br {condition}, label %{then}, label %{pending[0]}")
        self.label(then)
        yield otherwise
        if pending:
            otherwise()
        self.do(f"br label %{done}")
        self.label(done)

    def return_unless(self, condition: Value, result: Value) -> None:
        refuse, proceed = self.fresh("refuse"), self.fresh("proceed")
        self.do(f"br {condition}, label %{proceed}, label %{refuse}")
        self.label(refuse)
        self.do(f"ret {result}")
        self.label(proceed)

    def binary(self, opcode: str, a: Value, b: Value, hint: str = "") -> Value:
        return self.let(a.type, f"{opcode} {a}, {b.name}", hint)

    def compare(self, predicate: str, a: Value, b: Value) -> Value:
        opcode = "fcmp" if a.type.is_float else "icmp"
        return self.let(a.type.of("i1"), f"{opcode} {predicate} {a}, {b.name}", predicate)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        return self.let(a.type, f"select {condition}, {a}, {b}")

    def convert(self, opcode: str, value: Value, element: str) -> Value:
        type = value.type.of(element)
        return self.let(type, f"{opcode} {value} to {type}")

    def shuffle(self, a: Value, picks: Sequence[int], b: Value | None = None) -> Value:
        second = b or Value(a.type, "poison")
        instruction = f"shufflevector {a}, {second}, {constant_vector('i32', picks)}"
        return self.let(Type(a.type.element, len(picks)), instruction, "shuffle")

    def extract(self, vector: Value, lane: int) -> Value:
        if vector.type.lanes == 1:
            return vector
        return self.let(Type(vector.type.element), f"extractelement {vector}, i64 {lane}", "lane")

    def offset(self, pointer: Value, element: str, steps: Value | int, hint: str = "") -> Value:
        """Not `inbounds`: a masked access may start outside its buffer."""
        if steps == 0:
            return pointer
        steps = constant(I64, steps) if isinstance(steps, int) else steps
        hint = hint or f"{pointer.stem.removesuffix('.at')}.at"
        return self.let(steps.type.of("ptr"), f"getelementptr {element}, {pointer}, {steps}", hint)

    def splat(self, value: Value, lanes: int) -> Value:
        if value.type.lanes == lanes:
            return value
        type = Type(value.type.element, lanes)
        if not value.name.startswith("%"):
            return Value(type, f"splat ({value})")
        first = self.let(type, f"insertelement {type} poison, {value}, i64 0", "lane")
        spread = f"shufflevector {first}, {type} poison, {type.of('i32')} zeroinitializer"
        return self.let(type, spread, f"{value.stem}.splat")

    def call(self, name: str, result: Type, *arguments: Value) -> Value:
        instruction = f"call {result} @{name}({_listed(arguments)})"
        if result == VOID:
            self.do(instruction)
            return Value(VOID, "")
        return self.let(result, instruction, name.removeprefix("llvm.").partition(".")[0])

    def call_defined(self, callee: Definition, result: Type, *arguments: Value) -> Value:
        """Calls a function that the module then has to hold too."""
        self.declarations |= {**callee.declarations, callee.symbol: callee.text}
        return self.call(callee.symbol, result, *arguments)

    def intrinsic(self, name: str, result: Type, *arguments: Value) -> Value:
        """Calls `llvm.<name>`, where the name includes its type suffixes."""
        if (symbol := f"llvm.{name}") not in self.declarations:
            types = ", ".join(str(argument.type) for argument in arguments)
            self.declarations[symbol] = f"declare {result} @{symbol}({types})"
        return self.call(symbol, result, *arguments)


def _listed(values: Sequence[Value]) -> str:
    return ", ".join(map(str, values))
