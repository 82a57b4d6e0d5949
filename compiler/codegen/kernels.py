"""Emits one kernel as an LLVM function."""

from __future__ import annotations

from collections.abc import Sequence

from gradloom.compiler.codegen.builder import I32, I64, PTR, VOID, Builder, Value, constant
from gradloom.compiler.codegen.expressions import Expressions
from gradloom.compiler.codegen.memory import stored_element
from gradloom.compiler.codegen.placement import Placed
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.printing import printable
from gradloom.compiler.loops.ir import (
    ALIGNMENT,
    Assign,
    Block,
    For,
    If,
    Kernel,
    Prefetch,
    Statement,
    Store,
)
from gradloom.compiler.loops.printing import block_title
from gradloom.compiler.target import Target

_PREFETCH_FLAGS = [constant(I32, flag) for flag in (0, 3, 1)]  # to read, to keep, of data


def comment(text: str) -> str:
    """Users' text cannot end the comment, whatever it holds."""
    return f"; {printable(text)}"


def emit_kernel(kernel: Kernel, symbol: str, builder: Builder, target: Target) -> str:
    arguments, scratch, task = (builder.fresh(name) for name in ("buffers", "scratch", "task"))
    buffers: dict[Tensor, Value] = {}
    for position, tensor in enumerate(kernel.parameters):
        slot = builder.offset(Value(PTR, f"%{arguments}"), "ptr", position)
        buffers[tensor] = builder.let(PTR, f"load ptr, {slot}", tensor.name)
    for tensor, offset in kernel.scratch.items():
        buffers[tensor] = builder.let(
            PTR, f"getelementptr i8, ptr %{scratch}, i64 {offset}", tensor.name
        )

    expressions = Expressions(builder, target, buffers)
    expressions.placement.known[kernel.task] = Placed(Value(I64, f"%{task}"), 0)
    _Statements(expressions).emit(kernel.body)
    if expressions.memory.has_streamed:  # other threads must see those stores once the task is done
        builder.intrinsic("x86.sse.sfence", VOID)
    header = f"define internal void @{symbol}(ptr %{arguments}, ptr %{scratch}, i64 %{task}) #0 {{"
    return "\n".join([header, *expressions.allocations, *builder.lines, "  ret void", "}"])


class _Statements:
    def __init__(self, expressions: Expressions) -> None:
        self.expressions = expressions
        self.builder, self.placement = expressions.builder, expressions.placement

    def emit(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            match statement:
                case Assign():
                    self._assign(statement)
                case Store():
                    self._store(statement)
                case Prefetch():
                    self._prefetch(statement)
                case For():
                    self._loop(statement)
                case If():
                    self._branch(statement)
                case Block(body=body):
                    with self.placement.nested(holds_reads=True):
                        self.builder.do(comment(block_title(statement)))
                        self.emit(body)
                        self.builder.lines.append("")

    def _assign(self, assign: Assign) -> None:
        with self.placement.nested():  # what reads a register is good for this statement only
            value = self.builder.splat(
                self.expressions.value(assign.value).value, assign.register.lanes
            )
            self.builder.do(f"store {value}, {self.expressions.slot(assign.register)}")

    def _store(self, store: Store) -> None:
        expressions = self.expressions
        with self.placement.nested():
            value = expressions.value(store.value).value
            address, _ = expressions.address(store.buffer, store.offset, store.mask)
            if store.reducer:
                before = expressions.memory.load(address, store.buffer.name)
                value = expressions.primitives.apply(store.reducer, before, value)
            write = expressions.memory.stream if store.bypasses_cache else expressions.memory.store
            write(address, value)

    def _prefetch(self, prefetch: Prefetch) -> None:
        b, buffer = self.builder, prefetch.buffer
        with self.placement.nested():
            offset = self.expressions.value(prefetch.offset).value
            start = b.offset(self.expressions.buffers[buffer], stored_element(buffer.dtype), offset)
            for line in range(prefetch.lines):
                b.intrinsic(
                    "prefetch.p0", VOID, b.offset(start, "i8", line * ALIGNMENT), *_PREFETCH_FLAGS
                )

    def _loop(self, loop: For) -> None:
        b = self.builder
        start, stop = (self.expressions.value(bound).value for bound in (loop.start, loop.stop))
        name = b.fresh(loop.var.name)
        enter, head, latch, done = (
            b.fresh(f"{name}.{part}") for part in ("enter", "loop", "next", "done")
        )
        counter, following = Value(I64, f"%{name}"), Value(I64, f"%{b.fresh(f'{name}.after')}")
        with self.placement.nested():
            b.do(f"br {b.compare('slt', start, stop)}, label %{enter}, label %{done}")
            b.label(enter)
            b.do(f"br label %{head}")
            b.label(head)
            b.do(f"{counter.name} = phi i64 [{start.name}, %{enter}], [{following.name}, %{latch}]")
            self.placement.place(loop.var, self.placement.depth, lambda: counter)
            self.emit(loop.body)
            b.do(f"br label %{latch}")
            b.label(latch)
            b.do(f"{following.name} = add nsw {counter}, 1")
            b.do(f"br {b.compare('ne', following, stop)}, label %{head}, label %{done}")
            b.label(done)

    def _branch(self, branch: If) -> None:
        b = self.builder
        condition = self.expressions.value(branch.condition).value
        then, done = b.fresh("then"), b.fresh("endif")
        with self.placement.nested(holds_reads=True):
            b.do(f"br {condition}, label %{then}, label %{done}")
            b.label(then)
            self.emit(branch.body)
            b.do(f"br label %{done}")
            b.label(done)
