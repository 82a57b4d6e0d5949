"""Emits the statements of the loop IR, for any back end."""

from __future__ import annotations

from collections.abc import Sequence

from gradloom.compiler.codegen.backend import Backend
from gradloom.compiler.codegen.builder import Value
from gradloom.compiler.codegen.expressions import Expressions
from gradloom.compiler.ir.printing import printable
from gradloom.compiler.loops.ir import Assign, Block, For, If, Kernel, Prefetch, Statement, Store
from gradloom.compiler.loops.printing import block_title


def emit_body(kernel: Kernel, task: Value, backend: Backend) -> None:
    expressions = Expressions(backend, kernel.sizes)
    expressions.placement.bind(kernel.task, task)
    _emit(kernel.body, expressions)


def _emit(statements: Sequence[Statement], expressions: Expressions) -> None:
    backend, placement, writer = expressions.backend, expressions.placement, expressions.writer
    for statement in statements:
        match statement:
            case Assign(register, term):
                with placement.nested():  # what reads a register is good for this statement only
                    value = expressions.value(term).value
                    backend.assign(register, writer.splat(value, register.lanes))
            case Store():
                with placement.nested():
                    expressions.store(statement)
            case Prefetch(buffer, offset, lines):
                with placement.nested():
                    backend.memory.prefetch(buffer, expressions.subscript(offset), lines)
            case For(var, start, stop, body):
                bounds = expressions.subscript(start), expressions.subscript(stop)
                with placement.nested(), backend.loop(statement, *bounds) as counter:
                    placement.bind(var, counter)
                    _emit(body, expressions)
            case If(condition, body):
                holds = expressions.value(condition).value
                with placement.nested(holds_reads=True), backend.branch(statement, holds):
                    _emit(body, expressions)
            case Block(body=body):
                with placement.nested(holds_reads=True):
                    writer.comment(printable(block_title(statement)))  # on one line, whatever it is
                    _emit(body, expressions)
                    writer.lines.append("")
