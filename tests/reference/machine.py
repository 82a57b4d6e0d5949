"""Compiles a graph for a chosen target, verifying every form, and runs it between guard pages."""

import ctypes
import mmap
from dataclasses import replace

import numpy as np

from gradloom import Error
from gradloom._machine_code import host_target
from gradloom.compiler.ir.verify import verify_graph
from gradloom.compiler.loops.verify import verify_program
from gradloom.compiler.pipeline import SHAPING_PASSES, SIMPLIFYING_PASSES, Compilation
from gradloom.runtime import llvm
from gradloom.runtime.executable import Executable, Slot

_OLDER_CPUS = {
    "x86-64-v2": frozenset({"sse4.2"}),
    "x86-64-v3": frozenset({"sse4.2", "avx", "avx2", "fma"}),
}
# Caches this small have little programs tiled, and their outputs streamed.
_TINY_CACHES = [(256, 1 << 10), (2 << 10, 16 << 10)]


def cpus():
    """The host, and the CPUs with narrower vectors whose code it can run."""
    host = host_target()
    older = [replace(host, cpu=cpu, features=features) for cpu, features in _OLDER_CPUS.items()]
    return [host, *(target for target in older if target.features <= host.features)]


def targets():
    """With fixed caches, so that a seed gives the same schedule on any host with these vectors."""
    caches = [(32 << 10, 512 << 10), *_TINY_CACHES]
    return [replace(cpu, l1_bytes=l1, l2_bytes=l2) for cpu in cpus() for l1, l2 in caches]


def object_code(compilation):
    target = compilation.target
    machine = llvm.Machine(target.triple, target.cpu) if target.cpu in _OLDER_CPUS else None
    return llvm.object_code(compilation.llvm, machine)


def compile_for(graph, target):
    """A function from the graph's inputs to its outputs."""
    _verify_passes(graph)
    compilation = Compilation(graph, target)
    program = compilation.program
    verify_program(program)
    return Executable(
        object_code(compilation),
        inputs=[Slot(tensor.shape, tensor.dtype.numpy) for tensor in graph.inputs],
        constants=list(compilation.graph.constants.values()),
        outputs=[Slot(tensor.shape, tensor.dtype.numpy) for tensor in graph.outputs],
        arena_bytes=program.arena_bytes,
        scratch_bytes=program.scratch_bytes,
        returns_tuple=True,
        on_failure=lambda check, value: Error(str(value).join(program.checks[check - 1].message)),
    ).call


def _verify_passes(graph):
    verify_graph(graph)
    for graph_pass in (*SIMPLIFYING_PASSES, *SHAPING_PASSES):
        graph = graph_pass(graph)
        verify_graph(graph)
    verify_graph(graph, is_ordered=True)


def guarded(array, side):
    """A read-only copy whose "start" or "end" touches a page that may not be read."""
    page = mmap.PAGESIZE
    span = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, span + 2 * page), np.uint8)
    start = page + {"start": 0, "end": span - array.nbytes}[side]
    copy = np.ndarray(array.shape, array.dtype, memory, start)
    copy[...] = array
    _protect(memory.ctypes.data, span + 2 * page, 0)
    _protect(memory.ctypes.data + page, span, mmap.PROT_READ)
    return copy


def _protect(address, size, access):
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mprotect(ctypes.c_void_p(address), ctypes.c_size_t(size), access):
        raise OSError(ctypes.get_errno(), "mprotect failed")
