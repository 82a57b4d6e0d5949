"""Emits the function that runs a program's steps: launches, copies, loops, branches, prints."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from gradloom.compiler.codegen import float_mode
from gradloom.compiler.codegen.builder import (
    I1,
    I32,
    I64,
    PTR,
    VOID,
    Builder,
    Definition,
    Type,
    Value,
    constant,
)
from gradloom.compiler.codegen.expressions import Expressions
from gradloom.compiler.codegen.kernels import LlvmBackend
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.graph import NO_FAULT
from gradloom.compiler.ir.index import Size, index_of
from gradloom.compiler.ir.shapes import volume
from gradloom.compiler.loops.ir import (
    Branch,
    Copy,
    Kernel,
    Launch,
    Line,
    Program,
    Repeat,
    Step,
    walk_steps,
)
from gradloom.compiler.target import Target

DISPATCHER = "gradloom_parallel"  # the JIT's, which is in a module of its own
# It takes the pool, the JSON of a line's template and of each value's type and rank, and a table
# of i64s with each value's address and shape.
_PRINT = "gradloom_print"

# A call notices Ctrl-C only in the dispatcher. So that also gets lone tasks over so many elements,
# and an idle one after so many steps of any loops.
_LONG_TASK_ELEMENTS, _STEPS_BETWEEN_POLLS = 1 << 18, 1 << 8
_IDLE = "gradloom.idle"


class Probe(NamedTuple):
    """Functions that watch a call, by symbol. Each first takes the table of its arguments."""

    before: str  # each launch, whose position in `Program.launches` it takes as an i64
    after: str
    may_go_on: str  # takes the i1 by which a loop without a length goes on, and gives one to obey


@dataclass(frozen=True)
class Linkage:
    """How a program meets the code around it. The defaults are those of the JIT."""

    entry: str = "gradloom_entry"
    kernel_prefix: str = "kernel"
    parallel: str = DISPATCHER
    embedded: Mapping[Tensor, str] = field(default_factory=dict)  # constants held by a global
    are_outputs_aligned: bool = True  # to a cache line
    probe: Probe | None = None


def needs_dispatcher(program: Program) -> bool:
    return any(isinstance(s, Repeat) or _is_dispatched(s) for s in walk_steps(program.steps))


def _is_dispatched(step: Step) -> bool:
    if not isinstance(step, Launch):
        return False
    is_long = sum(tensor.capacity for tensor in step.kernel.parameters) >= _LONG_TASK_ELEMENTS
    return step.kernel.task.extent != 1 or is_long


def emit_entry(
    program: Program, symbols: Mapping[Kernel, str], target: Target, linkage: Linkage
) -> Definition:
    """It returns 0, or the number of the first check that failed, with its value in the workspace.

    The preconditions are numbered after the checks. If one fails, nothing runs.
    """
    b, dispatches = Builder(), needs_dispatcher(program)
    if dispatches and linkage.parallel == DISPATCHER:
        b.declarations[DISPATCHER] = f"declare void @{DISPATCHER}(ptr, ptr, ptr, i64, ptr, i64)"
    if float_mode.has_float_modes(target):
        b.declarations[float_mode.ENTER] = float_mode.define_switches(target)
        if dispatches:
            b.declarations[float_mode.PARALLEL] = float_mode.define_parallel(linkage.parallel)
    return _Entry(b, program, symbols, linkage, target).define()


class _Entry:
    def __init__(
        self,
        builder: Builder,
        program: Program,
        symbols: Mapping[Kernel, str],
        linkage: Linkage,
        target: Target,
    ) -> None:
        self.b = b = builder
        self.program, self.symbols, self.linkage, self.target = program, symbols, linkage, target
        self.has_modes = float_mode.has_float_modes(target)
        self.arguments, self.workspace, self.pool = (
            b.parameter(PTR, name) for name in ("arguments", "workspace", "pool")
        )
        passed = (tensor for tensor in program.arguments if tensor not in linkage.embedded)
        self.positions = {tensor: position for position, tensor in enumerate(passed)}
        self.numbers = {launch: number for number, launch in enumerate(program.launches)}
        self.moved: dict[Tensor, Value] = {}  # where the loops at hand have put some buffers

        most = max((len(launch.arguments) for launch in program.launches), default=1)
        self.buffers = b.let(PTR, f"alloca [{most} x ptr]", "buffers")
        self.scratch = b.offset(self.workspace, "i8", program.arena_bytes, "scratch")
        if any(isinstance(step, Repeat) for step in walk_steps(program.steps)):
            self.steps_taken = b.let(PTR, "alloca i64", "steps")
            b.do(f"store {constant(I64, 0)}, {self.steps_taken}")
        if lines := [step for step in walk_steps(program.steps) if isinstance(step, Line)]:
            words = max(sum(1 + len(shape) for shape in line.shapes) for line in lines)
            self.printed = b.let(PTR, f"alloca [{words} x i64]", "printed")
        sizes = program.sizes
        self.sizes = {sizes.buffer: self._pointer(sizes.buffer)} if sizes else {}

    def define(self) -> Definition:
        b, program = self.b, self.program
        for number, condition in enumerate(program.preconditions, start=len(program.checks) + 1):
            b.return_unless(self._expressions().value(condition).value, constant(I32, number))
        self._steps(program.steps)
        status, parameters = self._status(), (self.arguments, self.workspace, self.pool)
        # Optimising this one long function would gain nothing, and take quadratic time.
        attributes = "noinline optnone #0"
        return b.define(self.linkage.entry, parameters, status, attributes, is_exported=True)

    def _expressions(self) -> Expressions:
        """New each time, since what one side of a branch computes is of no use after it."""
        return Expressions(LlvmBackend(self.b, self.target, self.sizes), self.program.sizes)

    def _size(self, size: Size) -> Value:
        if isinstance(size, int):
            return constant(I64, size)
        return self._expressions().subscript(index_of(size))

    def _bytes(self, tensor: Tensor) -> Value:
        return self._size(volume([tensor.dtype.bytes, *tensor.shape]))

    def _pointer(self, tensor: Tensor) -> Value:
        b, buffer = self.b, self.program.buffer_of(tensor)
        if buffer in self.moved:
            return self.moved[buffer]
        if buffer in self.program.arena:
            return b.offset(self.workspace, "i8", self.program.arena[buffer], tensor.name)
        if buffer in self.linkage.embedded:
            return Value(PTR, f"@{self.linkage.embedded[buffer]}")
        slot = b.offset(self.arguments, "ptr", self.positions[buffer])
        return b.let(PTR, f"load ptr, {slot}", tensor.name)

    def _holds(self, condition: Tensor) -> Value:
        byte = self.b.let(Type("i8"), f"load i8, {self._pointer(condition)}", condition.name)
        return self.b.compare("ne", byte, constant(byte.type, 0))

    def _steps(self, steps: Sequence[Step]) -> None:
        def is_direct(step: Step) -> bool:
            return isinstance(step, Launch) and not _is_dispatched(step)

        for are_direct, run in itertools.groupby(steps, is_direct):
            mode = self.b.call(float_mode.ENTER, I64) if self.has_modes and are_direct else None
            for step in run:
                match step:
                    case Launch():
                        self._launch(step)
                    case Copy(target, source, is_donation=True):
                        pointers = self._pointer(target), self._pointer(source)
                        addresses = (self.b.convert("ptrtoint", p, "i64") for p in pointers)
                        with self.b.either(self.b.compare("ne", *addresses)):
                            self._copy(*pointers, target)
                    case Copy(target, source):
                        self._copy(self._pointer(target), self._pointer(source), target)
                    case Branch():
                        self._branch(step)
                    case Repeat():
                        self._repeat(step)
                    case Line() if not self.linkage.probe:  # a profile would time the terminal
                        self._print(step)
            if mode:
                self.b.call(float_mode.LEAVE, VOID, mode)

    def _launch(self, launch: Launch) -> None:
        b, kernel = self.b, launch.kernel
        for position, tensor in enumerate(launch.arguments):
            pointer = self._pointer(tensor)
            if start := self.program.starts.get(tensor):
                pointer = b.offset(pointer, "i8", self._size(start * tensor.dtype.bytes))
            b.do(f"store {pointer}, {b.offset(self.buffers, 'ptr', position)}")
        probe, number = self.linkage.probe, constant(I64, self.numbers[launch])
        if probe:
            b.call(probe.before, VOID, self.arguments, number)
        if _is_dispatched(launch):
            self._dispatch(self.symbols[kernel], kernel.task.extent, kernel.scratch_bytes)
        else:
            b.call(self.symbols[kernel], VOID, self.buffers, self.scratch, constant(I64, 0))
        if probe:
            b.call(probe.after, VOID, self.arguments, number)

    def _dispatch(self, symbol: str, tasks: Size, scratch_bytes: int) -> None:
        parallel = float_mode.PARALLEL if self.has_modes else self.linkage.parallel
        work = Value(PTR, f"@{symbol}"), self.buffers, self._size(tasks)
        self.b.call(parallel, VOID, self.pool, *work, self.scratch, constant(I64, scratch_bytes))

    def _copy(self, target: Value, source: Value, like: Tensor) -> None:
        is_volatile = constant(I1, False)
        self.b.intrinsic("memcpy.p0.p0.i64", VOID, target, source, self._bytes(like), is_volatile)

    def _print(self, line: Line) -> None:
        b, words, kinds = self.b, list[Value](), []
        for value, shape in zip(line.values, line.shapes):
            words += [b.convert("ptrtoint", self._pointer(value), "i64"), *map(self._size, shape)]
            kinds.append((value.dtype.numpy.name, len(shape)))
        for position, word in enumerate(words):
            b.do(f"store {word}, {b.offset(self.printed, 'i64', position)}")
        symbol, text = b.fresh("line"), json.dumps([line.template, kinds])
        escaped = text.replace("\\", r"\5C").replace('"', r"\22")
        type = f"[{len(text) + 1} x i8]"
        b.declarations[symbol] = f'@{symbol} = private constant {type} c"{escaped}\\00"'
        b.declarations[_PRINT] = f"declare void @{_PRINT}(ptr, ptr, ptr)"
        b.call(_PRINT, VOID, self.pool, Value(PTR, f"@{symbol}"), self.printed)

    def _branch(self, branch: Branch) -> None:
        with self.b.either(self._holds(branch.condition)) as otherwise:
            self._steps(branch.then)
            otherwise()
            self._steps(branch.otherwise)

    def _repeat(self, loop: Repeat) -> None:
        b, outer = self.b, dict(self.moved)
        homes = [(self._pointer(first), self._pointer(second)) for first, second in loop.swaps]
        length = None if loop.length is None else self._size(loop.length)
        enter, head, body, latch, done, count, following = (
            b.fresh(f"repeat.{part}")
            for part in ("enter", "head", "body", "next", "done", "count", "following")
        )
        b.do(f"br label %{enter}")
        b.label(enter)
        b.do(f"br label %{head}")
        b.label(head)
        b.do(f"%{count} = phi i64 [0, %{enter}], [%{following}, %{latch}]")
        taken = Value(I64, f"%{count}")
        is_odd = b.convert("trunc", taken, "i1")
        for swap, (first, second) in zip(loop.swaps, homes):
            places = b.select(is_odd, second, first), b.select(is_odd, first, second)
            self.moved |= zip(map(self.program.buffer_of, swap), places)
        goes_on = b.compare("slt", taken, length) if length else self._goes_on(loop)
        b.do(f"br {goes_on}, label %{body}, label %{done}")

        b.label(body)
        t = taken
        if length and loop.backwards:
            t = b.binary("sub", b.binary("sub", length, constant(I64, 1)), taken)
        b.do(f"store {t}, {self._pointer(loop.counter)}")
        for row, whole in {**loop.rows_read, **loop.rows_written}.items():
            offset = b.binary("mul", t, self._bytes(row))
            self.moved[row] = b.offset(self._pointer(whole), "i8", offset, row.name)
        self._steps(loop.body)
        self._poll()
        b.do(f"br label %{latch}")
        b.label(latch)
        b.do(f"%{following} = add {taken}, 1")
        b.do(f"br label %{head}")

        b.label(done)
        self.moved = outer
        with b.either(is_odd):
            for (carry, _), (first, second) in zip(loop.swaps, homes):
                self._copy(first, second, carry)

    def _goes_on(self, loop: Repeat) -> Value:
        holds, probe = self._holds(cast(Tensor, loop.condition)), self.linkage.probe
        if not probe:
            return holds
        return self.b.call(probe.may_go_on, I1, self.arguments, holds)

    def _poll(self) -> None:
        b = self.b
        b.declarations[_IDLE] = f"define internal void @{_IDLE}(ptr, ptr, i64) #0 {{ ret void }}"
        taken = b.binary("add", b.let(I64, f"load i64, {self.steps_taken}"), constant(I64, 1))
        b.do(f"store {taken}, {self.steps_taken}")
        since = b.binary("and", taken, constant(I64, _STEPS_BETWEEN_POLLS - 1))
        with b.either(b.compare("eq", since, constant(I64, 0))):
            self._dispatch(_IDLE, 1, 0)

    def _status(self) -> Value:
        b, status, culprit = self.b, constant(I32, 0), constant(I64, 0)
        for number, check in reversed(list(enumerate(self.program.checks, start=1))):
            value = b.let(I64, f"load i64, {self._pointer(check.tensor)}", "fault")
            fails = b.compare("ne", value, constant(I64, NO_FAULT))
            status = b.select(fails, constant(I32, number), status)
            culprit = b.select(fails, value, culprit)
        if self.program.checks:
            b.do(f"store {culprit}, {self.workspace}")
        return status
