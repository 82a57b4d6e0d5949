"""Runs programs on PyTorch's own threads. `openmp.ll` is the code.

Those threads spin for milliseconds after each of PyTorch's ops, so a second pool would have to
take its cores from them.
"""

from __future__ import annotations

import ctypes

import torch

from gradloom._adapters.loading import load_template
from gradloom._adapters.program import Program
from gradloom._native.calls import NativeCall
from gradloom.dsl.diagnostics import Error
from gradloom.runtime.binding import once
from gradloom.runtime.executable import Executable, Slot, load_entry
from gradloom.runtime.host import thread_count
from gradloom.runtime.pool import dispatcher

_FUNCTIONS = ("GOMP_parallel", "omp_get_num_threads", "omp_get_thread_num")


def native_call(program: Program) -> NativeCall:
    graph, (code, constants) = program.graph, program.machine_code()
    return Executable(
        load_entry(code.object_file, _dispatcher),
        inputs=[Slot(tensor.shape, tensor.dtype.numpy) for tensor in graph.inputs],
        constants=constants,
        outputs=[Slot(tensor.shape, tensor.dtype.numpy) for tensor in graph.outputs],
        arena_bytes=code.arena_bytes,
        scratch_bytes=code.scratch_bytes,
        returns_tuple=True,
        on_failure=lambda check, value: Error(str(value).join(code.messages[check - 1])),
        name=program.name,
    ).call


@once
def _dispatcher() -> ctypes.Array[ctypes.c_void_p]:
    """The pool's own, if this PyTorch has no OpenMP runtime to share."""
    library = ctypes.CDLL(torch._C.__file__)  # a look-up searches its dependencies too
    if thread_count() == 1 or not all(hasattr(library, name) for name in _FUNCTIONS):
        return dispatcher()
    imports = {name: ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in _FUNCTIONS}
    code = load_template("openmp.ll", imports, most_threads=thread_count())
    return (ctypes.c_void_p * 2)(code.address("gradloom_openmp_parallel"), None)
