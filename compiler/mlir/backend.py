"""The built-ins, and structured control flow. Registers become the values that it carries."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from gradloom.compiler.codegen.backend import Backend
from gradloom.compiler.codegen.builder import Type, Value
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.loops.ir import Assign, For, If, Register, Statement, walk
from gradloom.compiler.mlir.memory import MlirMemory
from gradloom.compiler.mlir.writer import INDEX, MlirWriter, names, spelled, types

_ON_INTEGERS = {"min": "arith.minsi", "max": "arith.maxsi", "abs": "math.absi"}
# Any other built-in has the same name in the `math` dialect.
_ON_FLOATS = {
    "neg": "arith.negf",
    "min": "arith.minimumf",
    "max": "arith.maximumf",
    "fmod": "arith.remf",
    "abs": "math.absf",
    "pow": "math.powf",
    "round": "math.roundeven",
}

Registers = dict[Register, Value]


class MlirBackend(Backend):
    writer: MlirWriter
    memory: MlirMemory
    index = INDEX.element

    def __init__(self, writer: MlirWriter, buffers: Mapping[Tensor, Value]) -> None:
        self.writer, self.memory = writer, MlirMemory(writer, buffers)
        self._registers: Registers = {}

    def built_in(self, op: str, operands: Sequence[Value]) -> Value:
        name = _ON_FLOATS.get(op, f"math.{op}") if operands[0].type.is_float else _ON_INTEGERS[op]
        return self.writer.operate(name, operands)

    def across_lanes(self, reducer: str, vector: Value) -> Value:
        type, kind = Type(vector.type.element), reducer
        if type.element == "i1":
            kind = "or" if reducer == "max" else "and"
        elif reducer in ("min", "max"):
            kind += "imumf" if type.is_float else "si"
        signature = f"{spelled(vector.type)} into {spelled(type)}"
        return self.writer.let(
            type, f"vector.reduction <{kind}>, {vector.name} : {signature}", kind
        )

    def read(self, register: Register) -> Value:
        return self._registers[register]

    def assign(self, register: Register, value: Value) -> None:
        self._registers[register] = value

    @contextmanager
    def loop(self, loop: For, start: Value, stop: Value) -> Iterator[Value]:
        w, inside = self.writer, self._carried(loop.body)
        counter, step = w.parameter(INDEX, loop.var.name), w.constant(INDEX, 1)
        opening = f"scf.for {counter.name} = {start.name} to {stop.name} step {step.name}"
        if inside:
            initial = (f"{value.name} = {self.read(r).name}" for r, value in inside.items())
            opening += f" iter_args({', '.join(initial)})"
        after = self._carried(loop.body)
        with self._region(_with_results(opening, after), after):
            self._registers |= inside
            yield counter
        self._registers |= after

    @contextmanager
    def branch(self, branch: If, condition: Value) -> Iterator[None]:
        after = self._carried(branch.body)
        with self._region(_with_results(f"scf.if {condition.name}", after), after):
            yield
        if after:
            with self._region("else", after):
                pass
        self._registers |= after

    def _carried(self, body: Sequence[Statement]) -> Registers:
        """New values for the registers that exist before a body and are assigned in it."""
        assigned = dict.fromkeys(part.register for part in walk(body) if isinstance(part, Assign))
        carried = (register for register in assigned if register in self._registers)
        return {r: self.writer.parameter(self.read(r).type, r.name) for r in carried}

    @contextmanager
    def _region(self, opening: str, results: Registers) -> Iterator[None]:
        """Yields those registers, and then forgets all that it has assigned."""
        outer = dict(self._registers)
        with self.writer.region(opening):
            yield
            if values := [self.read(register) for register in results]:
                self.writer.do(f"scf.yield {names(values)} : {types(values)}")
        self._registers = outer


def _with_results(opening: str, results: Registers) -> str:
    values = results.values()
    return f"{names(values)} = {opening} -> ({types(values)})" if values else opening
