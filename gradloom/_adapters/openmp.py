"""Runs machine code on PyTorch's own threads. `openmp.ll` is the code.

Those threads spin for milliseconds after each of PyTorch's ops, so a second pool would have to
take its cores from them.
"""

from __future__ import annotations

import ctypes
from pathlib import Path

import torch

from gradloom._adapters.flat_function import FlatFunction
from gradloom._native.calls import NativeCall, compile_graph
from gradloom.compiler.passes.prune import prune
from gradloom.runtime.binding import once
from gradloom.runtime.host import thread_count
from gradloom.runtime.loader import load_runtime, start_runtime
from gradloom.runtime.pool import Dispatcher, dispatcher

_FUNCTIONS = ("GOMP_parallel", "omp_get_num_threads", "omp_get_thread_num")


def native_call(function: FlatFunction) -> NativeCall:
    graph = prune(function.graph)
    return compile_graph(graph, [False] * len(graph.inputs), name=function.name, threads=_threads)


@once
def _threads() -> Dispatcher:
    """The pool's own, if this PyTorch has no OpenMP runtime to share."""
    library = ctypes.CDLL(torch._C.__file__)  # a look-up searches its dependencies too
    if thread_count() == 1 or not all(hasattr(library, name) for name in _FUNCTIONS):
        return dispatcher()
    imports = {name: ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in _FUNCTIONS}
    started = start_runtime(Path(__file__).with_suffix(".ll"), most_threads=thread_count())
    code = load_runtime(started, imports)
    return Dispatcher(code.address("gradloom_openmp_parallel"), None)
