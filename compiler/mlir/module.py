"""Prints a program as an MLIR module: its kernels, and an entry that calls them in order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from numpy.typing import NDArray

from gradloom.compiler.codegen.builder import I32, I64, Type, Value, identifier
from gradloom.compiler.codegen.expressions import Expressions
from gradloom.compiler.codegen.statements import emit_body
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.graph import NO_FAULT
from gradloom.compiler.ir.index import index_of
from gradloom.compiler.ir.join import Part
from gradloom.compiler.ir.shapes import is_fixed
from gradloom.compiler.loops.ir import ALIGNMENT, Kernel, Program
from gradloom.compiler.mlir.backend import MlirBackend
from gradloom.compiler.mlir.steps import Steps
from gradloom.compiler.mlir.writer import INDEX, MlirWriter, memref_of

Constants = Mapping[Tensor, NDArray[Any]]


def module_text(program: Program, constants: Constants) -> str:
    symbols = {
        kernel: f"@kernel.{k}.{identifier(kernel.name)}" for k, kernel in enumerate(program.kernels)
    }
    global_names = {tensor: f"@constant.{k}" for k, tensor in enumerate(constants)}
    parts = [_kernel(kernel, symbol) for kernel, symbol in symbols.items()]
    parts.append(_entry(program, symbols, global_names))
    parts += [_global(global_names[tensor], tensor, array) for tensor, array in constants.items()]
    return "\n\n".join(parts) + "\n"


def _global(symbol: str, tensor: Tensor, array: NDArray[Any]) -> str:
    data = array.astype(array.dtype.newbyteorder("<")).tobytes().hex()
    value = f'dense<"0x{data}">' if data else "dense<>"
    return f'memref.global "private" constant {symbol} : {memref_of(tensor)} = {value}'


def _kernel(kernel: Kernel, symbol: str) -> str:
    w = MlirWriter()
    parameters = {
        tensor: w.parameter(memref_of(tensor), tensor.name) for tensor in kernel.parameters
    }
    starts: dict[Tensor, Value] = {
        t: w.parameter(INDEX, f"{t.name}.start") for t in parameters if isinstance(t, Part)
    }
    task = w.parameter(INDEX, kernel.task.name)
    sizes = Expressions(MlirBackend(w, parameters), kernel.sizes)
    zero, tasks, one = (sizes.subscript(index_of(n)).name for n in (0, kernel.task.extent, 1))
    with (
        w.region(f"scf.parallel ({task.name}) = ({zero}) to ({tasks}) step ({one})"),
        _allocated(w, "scratch", kernel.scratch, kernel.scratch_bytes) as scratch,
    ):
        backend = MlirBackend(w, parameters | scratch)
        backend.memory.starts = starts
        emit_body(kernel, task, backend)
    declared = _declared([*parameters.values(), *starts.values()])
    return w.function(f"private {symbol}({declared})", "return")


def _entry(program: Program, symbols: Mapping[Kernel, str], constants: Mapping[Tensor, str]) -> str:
    """Takes the inputs, any sizes, and the outputs. Returns what the LLVM entry does."""
    w = MlirWriter()
    given = {t: w.parameter(memref_of(t), t.name) for t in program.arguments if t not in constants}
    buffers = given | {
        t: w.let(memref_of(t), f"memref.get_global {symbol} : {memref_of(t)}", t.name)
        for t, symbol in constants.items()
    }
    with _allocated(w, "arena", program.arena, program.arena_bytes) as arena:
        buffers |= arena
        sizes = Expressions(MlirBackend(w, buffers), program.sizes)
        conditions = [sizes.value(condition).value for condition in program.preconditions]
        with ExitStack() as regions:
            for condition in conditions:
                regions.enter_context(w.region(f"scf.if {condition.name}"))
            Steps(w, program, symbols, buffers).emit(program.steps)
        status = w.constant(I32, 0)
        for number, check in reversed(list(enumerate(program.checks, start=1))):
            memref, first = buffers[program.buffer_of(check.tensor)], w.constant(INDEX, 0)
            fault = w.let(I64, f"memref.load {memref.name}[{first.name}] : {memref.type}", "fault")
            fails = w.compare("ne", fault, w.constant(fault.type, NO_FAULT))
            status = w.select(fails, w.constant(status.type, number), status)
    for number, holds in reversed(list(enumerate(conditions, start=len(program.checks) + 1))):
        status = w.select(holds, status, w.constant(status.type, number))
    header = f"@gradloom_entry({_declared(given.values())}) -> i32"
    return w.function(header, f"return {status.name} : i32")


@contextmanager
def _allocated(
    w: MlirWriter, name: str, offsets: Mapping[Tensor, int], size: int
) -> Iterator[dict[Tensor, Value]]:
    """One block of memory, and a view of it for each tensor."""
    if not offsets:
        yield {}
        return
    type = Type(f"memref<{size}xi8>")
    block = w.let(type, f"memref.alloc() {{alignment = {ALIGNMENT}}} : {type}", name)

    def view(tensor: Tensor) -> Value:
        start, own = w.constant(INDEX, offsets[tensor]), memref_of(tensor)
        length = "" if is_fixed(tensor.shape) else w.constant(INDEX, tensor.capacity).name
        place = f"{block.name}[{start.name}][{length}]"
        return w.let(own, f"memref.view {place} : {type} to {own}", tensor.name)

    yield {tensor: view(tensor) for tensor in offsets}
    w.do(f"memref.dealloc {block.name} : {type}")


def _declared(parameters: Iterable[Value]) -> str:
    return ", ".join(f"{value.name}: {value.type}" for value in parameters)
