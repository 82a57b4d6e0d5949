"""Compiles a graph for a chosen target, verifying every form, and runs it between guard pages."""

import copy
import functools
import itertools
import re
from contextlib import contextmanager
from ctypes import CFUNCTYPE, c_char_p, c_int32, c_int64, c_void_p, cast
from dataclasses import replace
from unittest.mock import patch

import numpy as np

from gradloom import Error
from gradloom._native.formulas import precondition_messages
from gradloom._native.machine_code import host_target
from gradloom.compiler import prices
from gradloom.compiler.autodiff import patches, pieces
from gradloom.compiler.ir.graph import NO_FAULT
from gradloom.compiler.loops import owners
from gradloom.compiler.loops.ir import Branch, Copy, Launch, Repeat
from gradloom.compiler.passes import pivots, seams, stretches
from gradloom.compiler.schedule import rings
from gradloom.runtime import llvm
from gradloom.runtime.debug_print import PRINT, _print
from gradloom.runtime.executable import ENTRY
from gradloom.runtime.loader import LoadedCode, load_runtime, start_runtime
from gradloom.runtime.pool import PARALLEL, pool_constants
from reference.compilation import Verified
from reference.guard_pages import guarded, poison, poisoned
from reference.interpreter import live_shape

_OLDER_CPUS = {
    "x86-64-v2": frozenset({"sse4.2"}),
    "x86-64-v3": frozenset({"sse4.2", "avx", "avx2", "f16c", "fma"}),
}
_Entry = CFUNCTYPE(c_int32, c_void_p, c_void_p, c_void_p)
_Kernel = CFUNCTYPE(None, c_void_p, c_void_p, c_int64)


@CFUNCTYPE(None, c_void_p, c_char_p, c_void_p)
def _printer(pool, description, table):
    _print(description, table)


def cpus():
    """The host, and the CPUs with narrower vectors whose code it can run."""
    host = host_target()
    older = [replace(host, cpu=cpu, features=features) for cpu, features in _OLDER_CPUS.items()]
    return [host, *(target for target in older if target.features <= host.features)]


def target_with(vector_bytes, **description):
    """The widest of `cpus` up to this width, with other caches or cores."""
    fitting = (cpu for cpu in cpus() if cpu.vector_bytes <= vector_bytes)
    return replace(max(fitting, key=lambda cpu: cpu.vector_bytes), **description)


@contextmanager
def eager_scheduler():
    """Has little programs packed, and cut into more tiles than there can be partial results."""
    dealing = {"LAUNCH": 0, "SMALLEST_TASK": 20, "MOST_TASKS": 6}
    packing = {"PACKING_REUSE": 3, "PACKING_SHARING": 2, "TURNING_REUSE": 3, "LONG_REDUCTION": 12}
    rows = {"FAR_ROWS": 32, "CONFLICT_STRIDE": 16, "SMALL_TENSOR": 0}
    streams = {"STREAMS": 2, "RAMP": 16, "IN_FLIGHT": 1}
    strips = {"OVERSIZED": 64, "EXPANSION": 2}
    with patch.multiple(prices, **dealing, **packing, **rows, **streams, **strips, MASKED_STEPS=2):
        yield


@contextmanager
def eager_rings():
    """Has little programs get rings, stretches, patches, joins and owners."""
    with (
        patch.object(rings, "_FEWEST_STEPS", 3),
        patch.multiple(prices, SMALLEST_STEP=1, SHARED_STEP=1, LARGEST_COLUMN=0),
        patch.multiple(stretches, _LEAST_BYTES=1, _LEAST_GAIN=0),
        patch.object(pivots, "_SMALLEST_BYTES", 1),
        patch.multiple(patches, _LEAST_ELEMENTS=2, _LEAST_GAIN=2),
        patch.multiple(seams, _FEWEST_PARTS=2, _SMALLEST_BYTES=0, _LARGEST_SHARE=1),
        patch.object(seams, "_CACHED_BYTES", 256),
        patch.multiple(owners, _BLOCK=4, _FEWEST_VALUES=1, _SMALLEST_RANGE=1e-9, _MOST_OWNERS=3),
        patch.object(owners, "_ROWS_TOGETHER", 16),
        patch.multiple(pieces, _FEWEST_PIECES=1, _LARGEST_SHARE=0.9),
    ):
        yield


def object_code(ir, target):
    machine = llvm.Machine(target.triple, target.cpu) if target.cpu in _OLDER_CPUS else None
    return llvm.object_code(ir, machine)


class Compiled:
    """Machine code whose memory is ours: poisoned, and with a guard page on one `side`."""

    def __init__(self, graph, target, plans=None):
        self._load(Verified(graph, target, plans))

    @classmethod
    def of(cls, compilation):
        compiled = cls.__new__(cls)
        compiled._load(compilation)
        return compiled

    def _load(self, compilation):
        self.compilation, graph, target = compilation, compilation.source, compilation.target
        self._graph, self._program = compilation.graph, compilation.program
        arguments = self._program.arguments
        self._results = arguments[len(arguments) - len(graph.outputs) :]
        # Kernels are made visible, so that they can be run one task at a time.
        ir = compilation.llvm.replace("define internal void @kernel.", "define void @kernel.")
        imports = {PARALLEL: _pool_code().address(PARALLEL), PRINT: cast(_printer, c_void_p).value}
        self._code = LoadedCode([object_code(ir, target)], imports)
        symbols = re.findall(r"^define void @(kernel\.[^(]*)", ir, re.MULTILINE)
        self._symbols = dict(zip(self._program.kernels, symbols, strict=True))
        self._sizes = {}

    def at(self, sizes):
        """The same code, for calls of these sizes. The guard pages touch what is live in them."""
        other = copy.copy(self)
        other._sizes = sizes
        return other

    def blank_arguments(self):
        return [np.zeros(self._shape(tensor), tensor.dtype.numpy) for tensor in self._graph.inputs]

    def run(self, arguments, side="end", threads=1):
        """As the runtime does: through the entry, on a pool, with one workspace."""
        return self.run_in_place([guarded(array, side) for array in arguments], side, threads)

    def run_in_place(self, arguments, side="end", threads=1):
        """Like `run`, but the arguments stay where they are."""
        program, buffers = self._program, self._buffers(arguments, self._results, side)
        for place, donor in self._graph.donors.items():
            memory = buffers[self._results[place]]  # unlike an argument's, it can be written
            memory.flat = arguments[donor].ravel()
            buffers[program.arguments[donor]] = memory
        size = program.arena_bytes + threads * program.scratch_bytes
        workspace = poisoned([size], np.uint8, side)
        pointers = _pointers(buffers, program.arguments)
        if failed := _Entry(self._code.address(ENTRY))(
            pointers, workspace.ctypes.data, _pool(threads)
        ):
            if failed > len(program.checks):
                raise Error(precondition_messages(self._graph)[failed - 1 - len(program.checks)])
            raise _error(program.checks[failed - 1], workspace[:8].view(np.int64)[0])
        return self._outputs(buffers)

    def run_apart(self, arguments, side):
        """With pages of its own for each intermediate, and with the tasks in reverse.

        Scratch is poisoned before each task, as if every one ran on another thread.
        """
        program, inputs = self._program, [guarded(array, side) for array in arguments]
        buffers = self._buffers(inputs, [*self._results, *program.arena], side)
        self._run_steps(program.steps, buffers, side)
        for check in program.checks:
            if (value := buffers[program.buffer_of(check.tensor)].item()) != NO_FAULT:
                raise _error(check, value)
        return self._outputs(buffers)

    def _run_steps(self, steps, buffers, side):
        home = self._program.buffer_of
        for step in steps:
            match step:
                case Launch(kernel, arguments):
                    passed = {t: self._from_its_start(t, buffers[home(t)]) for t in arguments}
                    self._run_tasks(kernel, _pointers(passed, arguments), side)
                case Copy(target, source):
                    buffers[home(target)].flat = buffers[home(source)].ravel()
                case Branch(condition, then, otherwise):
                    self._run_steps(then if buffers[home(condition)] else otherwise, buffers, side)
                case Repeat():
                    self._repeat(step, buffers, side)

    def _from_its_start(self, tensor, buffer):
        (start,) = live_shape([self._program.starts.get(tensor, 0)], self._sizes)
        return buffer.reshape(-1)[start:] if start else buffer

    def _run_tasks(self, kernel, pointers, side):
        function = _Kernel(self._code.address(self._symbols[kernel]))
        scratch = poisoned([kernel.scratch_bytes], np.uint8, side)
        for task in reversed(range(*live_shape([kernel.task.extent], self._sizes))):
            function(pointers, scratch.ctypes.data, task)
            scratch[:] = poison(side)

    def _repeat(self, loop, buffers, side):
        home = self._program.buffer_of
        if loop.length is None:
            times = itertools.takewhile(lambda _: buffers[home(loop.condition)], itertools.count())
        else:
            times = sorted(range(*live_shape([loop.length], self._sizes)), reverse=loop.backwards)
        for t in times:
            buffers[home(loop.counter)].flat = t
            for row, whole in {**loop.rows_read, **loop.rows_written}.items():
                buffers[row] = buffers[home(whole)].reshape(len(times), *self._shape(row))[t, ...]
            self._run_steps(loop.body, buffers, side)
            for carry, following in loop.swaps:
                buffers[home(carry)].flat = buffers[home(following)].ravel()
                buffers[home(following)].reshape(-1).view(np.uint8)[:] = poison(side)

    def _outputs(self, buffers):
        """The passes may have given them other shapes."""
        pairs = zip(self._results, self.compilation.source.outputs, strict=True)
        return [buffers[tensor].reshape(self._shape(original)) for tensor, original in pairs]

    def _shape(self, tensor):
        return live_shape(tensor.shape, self._sizes)

    def _buffers(self, arguments, results, side):
        sizes = self._program.sizes
        values = np.int64([self._sizes[dim.name] for dim in self._graph.dims])
        return {
            **({sizes.buffer: guarded(values, side)} if sizes else {}),
            **dict(zip(self._program.arguments[: len(self._graph.inputs)], arguments, strict=True)),
            **{
                tensor: guarded(array, side) for tensor, array in self.compilation.constants.items()
            },
            **{
                tensor: poisoned(self._shape(tensor), tensor.dtype.numpy, side)
                for tensor in results
            },
        }


def _pointers(buffers, tensors):
    return (c_void_p * len(tensors))(*(buffers[tensor].ctypes.data for tensor in tensors))


def _error(check, value):
    return Error(str(value).join(check.message))


@functools.cache
def _pool_code():
    return load_runtime(start_runtime("pool.ll", **pool_constants(host_target().triple)), {})


@functools.cache
def _pool(threads):
    """The process's own pool has a fixed size."""
    return CFUNCTYPE(c_void_p, c_int64)(_pool_code().address("gradloom_pool_new"))(threads)
