"""Prints statements as structured control flow. Registers become the values that it carries."""

from __future__ import annotations

from collections.abc import Sequence

from gradloom.compiler.ir.printing import printable
from gradloom.compiler.loops.ir import (
    ALIGNMENT,
    Assign,
    Block,
    For,
    If,
    Prefetch,
    Register,
    Statement,
    Store,
)
from gradloom.compiler.loops.printing import block_title, walk
from gradloom.compiler.mlir.expressions import Expressions
from gradloom.compiler.mlir.writer import INDEX, Value, listed


class Statements:
    def __init__(self, expressions: Expressions) -> None:
        self.expressions, self.writer = expressions, expressions.writer

    def write(self, statements: Sequence[Statement]) -> None:
        w = self.writer
        for statement in statements:
            self.expressions.begin_statement()
            match statement:
                case Assign(register, value):
                    w.known[register] = w.splat(self.expressions.value(value), register.lanes)
                case Store():
                    self._store(statement)
                case Prefetch():
                    self._prefetch(statement)
                case For():
                    self._loop(statement)
                case If():
                    self._branch(statement)
                case Block():
                    w.do(f"// {printable(block_title(statement))}")
                    self.write(statement.body)

    def _store(self, store: Store) -> None:
        expressions, place = self.expressions, (store.buffer, store.offset, store.mask)
        value = expressions.value(store.value)
        if store.reducer:
            value = expressions.primitives.apply(store.reducer, expressions.load(*place), value)
        expressions.store(*place, value, store.bypasses_cache)

    def _prefetch(self, prefetch: Prefetch) -> None:
        w, memref = self.writer, self.expressions.buffers[prefetch.buffer]
        start = self.expressions.index(prefetch.offset)
        for line in range(prefetch.lines):
            distance = w.constant(INDEX, line * ALIGNMENT // prefetch.buffer.dtype.bytes)
            at = w.operate("arith.addi", start, distance)
            w.do(f"memref.prefetch {memref}[{at}], read, locality<3>, data : {memref.type}")

    def _loop(self, loop: For) -> None:
        w, before = self.writer, self._changed_by(loop.body)
        start, stop = self.expressions.index(loop.start), self.expressions.index(loop.stop)
        counter = w.fresh(INDEX, loop.var.name)
        inside, after = self._renamed(before), self._renamed(before)
        opening = f"scf.for {counter} = {start} to {stop} step {w.constant(INDEX, 1)}"
        if before:
            opening += f" iter_args({listed([f'{inside[r]} = {before[r]}' for r in before])})"
        with w.region(_with_results(opening, after)):
            w.known.update([(loop.var, counter), *inside.items()])
            self.write(loop.body)
            self._yield(list(before))
        w.known.update(after.items())

    def _branch(self, branch: If) -> None:
        w, after = self.writer, self._renamed(self._changed_by(branch.body))
        with w.region(_with_results(f"scf.if {self.expressions.value(branch.condition)}", after)):
            self.write(branch.body)
            self._yield(list(after))
        if after:
            with w.region("else"):
                self._yield(list(after))
        w.known.update(after.items())

    def _changed_by(self, body: Sequence[Statement]) -> dict[Register, Value]:
        """The registers that exist before a body and are assigned in it, as they are now."""
        assigned = (part.register for part in walk(body) if isinstance(part, Assign))
        return {r: self.writer.known[r] for r in assigned if r in self.writer.known}

    def _renamed(self, registers: dict[Register, Value]) -> dict[Register, Value]:
        return {r: self.writer.fresh(value.type, r.name) for r, value in registers.items()}

    def _yield(self, registers: Sequence[Register]) -> None:
        if values := [self.writer.known[register] for register in registers]:
            self.writer.do(f"scf.yield {listed(values)} : {listed([v.type for v in values])}")


def _with_results(opening: str, results: dict[Register, Value]) -> str:
    values = list(results.values())
    types = listed([value.type for value in values])
    return f"{listed(values)} = {opening} -> ({types})" if values else opening
