"""Emits a program as an LLVM module: its kernels, and an entry that launches them in order."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from gradloom.compiler.codegen import float_mode
from gradloom.compiler.codegen.alignment import emit_kernel_for_any_alignment
from gradloom.compiler.codegen.builder import (
    I32,
    I64,
    PTR,
    VOID,
    Builder,
    Value,
    constant,
    identifier,
)
from gradloom.compiler.codegen.expressions import Expressions
from gradloom.compiler.codegen.kernels import LlvmBackend, emit_kernel
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.graph import ALL_IS_WELL
from gradloom.compiler.ir.index import index_of
from gradloom.compiler.loops.ir import Kernel, Launch, Program
from gradloom.compiler.target import Target

# Functions, and by symbol, the module-level text that they refer to.
Part = tuple[list[str], dict[str, str]]

_DISPATCHER = "gradloom_parallel"  # the JIT's, which is in a module of its own

_PART_LENGTH = 50_000  # characters, which take LLVM several times the fixed cost of a module

# A call notices Ctrl-C only in the dispatcher, so that also gets lone tasks over so many elements.
_LONG_TASK_ELEMENTS = 1 << 18


@dataclass(frozen=True)
class Linkage:
    """How a program meets the code around it. The defaults are those of the JIT."""

    entry: str = "gradloom_entry"
    kernel_prefix: str = "kernel"
    parallel: str = _DISPATCHER
    embedded: Mapping[Tensor, str] = field(default_factory=dict)  # constants held by a global
    are_outputs_aligned: bool = True  # to a cache line


def emit_module(program: Program, target: Target) -> str:
    return next(emit_in_parts(program, target, part_length=math.inf))


def emit_in_parts(
    program: Program, target: Target, part_length: float = _PART_LENGTH
) -> Iterator[str]:
    """Modules of kernels, each as soon as it is long enough. The last also has the entry."""
    for functions, declarations in _parts(program, target, Linkage(), part_length):
        yield module_text(target, [*functions, *declarations.values()])


def emit_program(program: Program, target: Target, linkage: Linkage) -> Part:
    """The kernels and the entry, for a module that holds other code too."""
    return next(_parts(program, target, linkage, part_length=math.inf))


def _parts(
    program: Program, target: Target, linkage: Linkage, part_length: float
) -> Iterator[Part]:
    emit = emit_kernel if linkage.are_outputs_aligned else emit_kernel_for_any_alignment
    symbols = {
        kernel: f"{linkage.kernel_prefix}.{k}.{identifier(kernel.name)}"
        for k, kernel in enumerate(program.kernels)
    }
    functions: dict[str, str] = {}
    declarations: dict[str, str] = {}
    elsewhere: dict[str, str] = {}
    for kernel, symbol in symbols.items():
        if sum(map(len, functions.values())) >= part_length:
            exported = [f.replace("define internal", "define", 1) for f in functions.values()]
            yield exported, declarations
            elsewhere |= {name: f"declare void @{name}(ptr, ptr, i64)" for name in functions}
            functions, declarations = {}, {}
        builder = Builder()
        functions[symbol] = emit(kernel, symbol, builder, target)
        declarations |= builder.declarations
    dispatches = any(map(_is_dispatched, program.kernels))
    if dispatches and linkage.parallel == _DISPATCHER:
        elsewhere[_DISPATCHER] = f"declare void @{_DISPATCHER}(ptr, ptr, ptr, i64, ptr, i64)"
    if float_mode.has_float_modes(target):
        declarations[float_mode.ENTER] = float_mode.define_switches(target)
        if dispatches:
            declarations[float_mode.PARALLEL] = float_mode.define_parallel(linkage.parallel)
    builder = Builder()
    entry = _entry(builder, program, symbols, linkage, target)
    declarations |= builder.declarations
    yield [*functions.values(), entry], declarations | elsewhere


def module_text(target: Target, parts: Iterable[str], attributes: str = "") -> str:
    """The `attributes` are added to those of the kernels and the entries."""
    # Without the widths, LLVM splits 512-bit vectors on CPUs that prefer 256.
    bits = 8 * target.vector_bytes
    widths = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
    group = f"attributes #0 = {{ {f'nounwind {widths} {attributes}'.strip()} }}"
    return "\n\n".join([f'target triple = "{target.triple}"', *parts, group]) + "\n"


def program_is_parallel(program: Program) -> bool:
    return any(kernel.task.extent != 1 for kernel in program.kernels)


def _is_dispatched(kernel: Kernel) -> bool:
    is_long = sum(tensor.capacity for tensor in kernel.parameters) >= _LONG_TASK_ELEMENTS
    return kernel.task.extent != 1 or is_long


def _entry(
    b: Builder, program: Program, symbols: Mapping[Kernel, str], linkage: Linkage, target: Target
) -> str:
    """Returns 0, or the number of the first check that failed, with its value in the workspace.

    The preconditions are numbered after the checks. If one fails, nothing runs.
    """
    arguments, workspace, pool = (
        Value(PTR, f"%{b.fresh(n)}") for n in ("arguments", "workspace", "pool")
    )
    passed = (tensor for tensor in program.arguments if tensor not in linkage.embedded)
    positions = {tensor: position for position, tensor in enumerate(passed)}

    def pointer(tensor: Tensor) -> Value:
        if tensor in program.arena:
            return b.offset(workspace, "i8", program.arena[tensor], tensor.name)
        if tensor in linkage.embedded:
            return Value(PTR, f"@{linkage.embedded[tensor]}")
        return b.let(PTR, f"load ptr, {b.offset(arguments, 'ptr', positions[tensor])}", tensor.name)

    most = max((len(launch.arguments) for launch in program.launches), default=1)
    buffers = b.let(PTR, f"alloca [{most} x ptr]", "buffers")
    scratch = b.offset(workspace, "i8", program.arena_bytes, "scratch")
    given = {program.sizes.buffer: pointer(program.sizes.buffer)} if program.sizes else {}
    sizes = Expressions(LlvmBackend(b, target, given), program.sizes)
    for number, condition in enumerate(program.preconditions, start=len(program.checks) + 1):
        b.return_unless(sizes.value(condition).value, constant(I32, number))
    has_modes = float_mode.has_float_modes(target)
    parallel = float_mode.PARALLEL if has_modes else linkage.parallel

    def emit(launch: Launch) -> None:
        for position, tensor in enumerate(launch.arguments):
            b.do(f"store {pointer(tensor)}, {b.offset(buffers, 'ptr', position)}")
        symbol, tasks = symbols[launch.kernel], launch.kernel.task.extent
        if not _is_dispatched(launch.kernel):
            b.call(symbol, VOID, buffers, scratch, constant(I64, 0))
        else:
            work = Value(PTR, f"@{symbol}"), buffers, sizes.subscript(index_of(tasks))
            b.call(parallel, VOID, pool, *work, scratch, constant(I64, launch.kernel.scratch_bytes))

    runs = itertools.groupby(program.launches, lambda launch: _is_dispatched(launch.kernel))
    for are_dispatched, launches in runs:
        mode = b.call(float_mode.ENTER, I64) if has_modes and not are_dispatched else None
        for launch in launches:
            emit(launch)
        if mode:
            b.call(float_mode.LEAVE, VOID, mode)

    status, culprit = constant(I32, 0), constant(I64, 0)
    for number, check in reversed(list(enumerate(program.checks, start=1))):
        value = b.let(I64, f"load i64, {pointer(check.tensor)}", "fault")
        fails = b.compare("ne", value, constant(I64, ALL_IS_WELL))
        status, culprit = (
            b.select(fails, constant(I32, number), status),
            b.select(fails, value, culprit),
        )
    if program.checks:
        b.do(f"store {culprit}, {workspace}")
    # Optimising this one long block would gain nothing, and take quadratic time.
    header = f"define i32 @{linkage.entry}({arguments}, {workspace}, {pool}) noinline optnone #0 {{"
    return "\n".join([header, *b.lines, f"  ret {status}", "}"])
