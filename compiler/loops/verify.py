"""The rules that every program obeys. A failure here is a fault of the compiler, not of a user."""

from __future__ import annotations

from collections.abc import Sequence

from gradloom.compiler.ir.expr import Load, Tensor
from gradloom.compiler.ir.index import Var
from gradloom.compiler.ir.terms import postorder
from gradloom.compiler.loops.ir import (
    Assign,
    Block,
    For,
    If,
    Lane,
    Program,
    Read,
    Repeat,
    Statement,
    Store,
    terms_of,
    walk_steps,
)


def verify_program(program: Program) -> None:
    placed = {*program.arguments, *program.arena}
    for loop in (step for step in walk_steps(program.steps) if isinstance(step, Repeat)):
        placed.update(loop.rows_read, loop.rows_written)
    for launch in program.launches:
        buffers = map(program.buffer_of, launch.arguments)
        assert placed.issuperset(buffers), f"{launch.kernel.name} gets an unplaced buffer"
        assert len(launch.arguments) == len(launch.kernel.parameters)
    for kernel in program.kernels:
        _verify(kernel.body, {*kernel.parameters, *kernel.scratch}, {kernel.task})


def _verify(statements: Sequence[Statement], buffers: set[Tensor], bound: set[Var]) -> None:
    for statement in statements:
        own = {statement.var} if isinstance(statement, For) else set()
        assert not own & bound, "a loop hides another's variable"
        for term in postorder(terms_of(statement)):
            assert not isinstance(term, Load), "a load is not lowered"
            assert not isinstance(term, Read) or term.buffer in buffers, "an unknown buffer is read"
            assert type(term) is not Var or term in bound | own, "a variable is unbound"
        match statement:
            case Assign(register, value):
                assert register.dtype is value.dtype
            case Store(buffer, _, value):
                assert buffer in buffers and buffer.dtype is value.dtype
            case If(condition, body):
                assert not any(isinstance(var, Lane) for var in condition.variables)
                _verify(body, buffers, bound)
            case For(body=body) | Block(body=body):
                _verify(body, buffers, bound | own)
