"""Emits one kernel as an LLVM function."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from gradloom.compiler.codegen import math
from gradloom.compiler.codegen.backend import Backend
from gradloom.compiler.codegen.builder import (
    ELEMENTS,
    I1,
    I64,
    PTR,
    VOID,
    Builder,
    Definition,
    Type,
    Value,
    constant,
)
from gradloom.compiler.codegen.memory import LlvmMemory
from gradloom.compiler.codegen.primitives import Primitives
from gradloom.compiler.codegen.statements import emit_body
from gradloom.compiler.codegen.words import natively
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.loops.ir import For, If, Kernel, Register
from gradloom.compiler.target import Target


def emit_kernel(
    kernel: Kernel, symbol: str, target: Target, is_exported: bool = False
) -> Definition:
    b = Builder()
    table, scratch, task = parameters = kernel_parameters(b)
    buffers: dict[Tensor, Value] = {}
    for position, tensor in enumerate(kernel.parameters):
        buffers[tensor] = b.let(PTR, f"load ptr, {b.offset(table, 'ptr', position)}", tensor.name)
    for tensor, offset in kernel.scratch.items():
        buffers[tensor] = b.let(PTR, f"getelementptr i8, {scratch}, i64 {offset}", tensor.name)

    backend = LlvmBackend(b, target, buffers)
    emit_body(kernel, task, backend)
    if backend.memory.has_streamed:  # other threads must see those stores once the task is done
        b.intrinsic("x86.sse.sfence", VOID)
    b.lines[:0] = backend.allocations
    return b.define(symbol, parameters, is_exported=is_exported)


def kernel_parameters(b: Builder) -> tuple[Value, Value, Value]:
    """The table of its buffers, its thread's scratch, and the number of its task."""
    return b.parameter(PTR, "buffers"), b.parameter(PTR, "scratch"), b.parameter(I64, "task")


class LlvmBackend(Backend):
    writer: Builder
    memory: LlvmMemory
    index = "i64"

    def __init__(self, builder: Builder, target: Target, buffers: Mapping[Tensor, Value]) -> None:
        self.writer, self.target, self.converts_halves = builder, target, target.converts_halves
        self.memory = LlvmMemory(builder, target, buffers)
        self.allocations: list[str] = []
        self._slots: dict[Register, Value] = {}

    def built_in(self, op: str, operands: Sequence[Value]) -> Value:
        b, x, y, type = self.writer, operands[0], operands[-1], operands[0].type
        match op:
            case "abs" if not type.is_float:
                return b.intrinsic(f"abs.{type.suffix}", type, x, constant(I1, False))
            case "min" | "max" if not type.is_float:
                return b.intrinsic(f"s{op}.{type.suffix}", type, x, y)
            case "min" | "max" if self.target.is_arm:  # one instruction there, in place of four
                return b.intrinsic(f"{op}imum.{type.suffix}", type, x, y)
            case "min" | "max":  # the first select passes on a NaN in y, the second one in x
                winner = b.select(b.compare("olt" if op == "min" else "ogt", x, y), x, y)
                return b.select(b.compare("ord", x, x), winner, x)
            case "neg":
                return b.let(type, f"fneg {x}")
            case "abs" | "sqrt" | "fma":
                name = {"abs": "fabs", "fma": "fmuladd"}.get(op, op)
                return b.intrinsic(f"{name}.{type.suffix}", type, *operands)
        return b.call_defined(math.define(op, type, self.target), type, *operands)

    def on_words(self, op: str, operands: Sequence[Value]) -> Value:
        return natively(self.writer, self.target, op, operands) or super().on_words(op, operands)

    def across_lanes(self, reducer: str, vector: Value) -> Value:
        b, apply = self.writer, Primitives(self).apply
        while (half := vector.type.lanes // 2) > 1:
            halves = (b.shuffle(vector, range(start, start + half)) for start in (0, half))
            vector = apply(reducer, *halves)
        return apply(reducer, b.extract(vector, 0), b.extract(vector, 1))

    def read(self, register: Register) -> Value:
        type = Type(ELEMENTS[register.dtype], register.lanes)
        return self.writer.let(type, f"load {type}, {self._slots[register]}", register.name)

    def assign(self, register: Register, value: Value) -> None:
        if register not in self._slots:  # LLVM promotes a slot only if it opens the function
            self._slots[register] = slot = self.writer.parameter(PTR, register.name)
            self.allocations.append(f"  {slot.name} = alloca {value.type}")
        self.writer.do(f"store {value}, {self._slots[register]}")

    @contextmanager
    def loop(self, loop: For, start: Value, stop: Value) -> Iterator[Value]:
        b = self.writer
        name = b.fresh(loop.var.name)
        enter, head, latch, done = (
            b.fresh(f"{name}.{part}") for part in ("enter", "loop", "next", "done")
        )
        counter, following = Value(I64, f"%{name}"), b.parameter(I64, f"{name}.after")
        b.do(f"br {b.compare('slt', start, stop)}, label %{enter}, label %{done}")
        b.label(enter)
        b.do(f"br label %{head}")
        b.label(head)
        b.do(f"{counter.name} = phi i64 [{start.name}, %{enter}], [{following.name}, %{latch}]")
        yield counter
        b.do(f"br label %{latch}")
        b.label(latch)
        b.do(f"{following.name} = add nsw {counter}, 1")
        b.do(f"br {b.compare('ne', following, stop)}, label %{head}, label %{done}")
        b.label(done)

    @contextmanager
    def branch(self, branch: If, condition: Value) -> Iterator[None]:
        b = self.writer
        then, done = b.fresh("then"), b.fresh("endif")
        b.do(f"br {condition}, label %{then}, label %{done}")
        b.label(then)
        yield
        b.do(f"br label %{done}")
        b.label(done)
