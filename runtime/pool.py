"""The process's one thread pool. `pool.ll` is its code."""

from __future__ import annotations

import os
from ctypes import PYFUNCTYPE, Array, c_int64, c_void_p
from dataclasses import dataclass

from gradloom.runtime.binding import once
from gradloom.runtime.host import host, thread_count
from gradloom.runtime.loader import load_runtime

PARALLEL = "gradloom_parallel"

# Long enough to bridge back-to-back calls from Python.
SPIN_NANOSECONDS = 100_000

_PAUSE = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.hint(i32 1)",
    "arm64": "call void @llvm.aarch64.hint(i32 1)",
}


@dataclass(frozen=True)
class Pool:
    """The addresses of the pool's state and of `gradloom_parallel`. A fork changes neither."""

    state: int
    parallel: int


def pool_constants(triple: str) -> dict[str, object]:
    """What `pool.ll` leaves open, for Linux or macOS."""
    return {
        "pause": _PAUSE.get(triple.partition("-")[0], ""),
        "spin_nanoseconds": SPIN_NANOSECONDS,
        "monotonic_clock": 6 if "apple" in triple else 1,
    }


@once
def pool() -> Pool:
    threads = thread_count()
    code = load_runtime("pool.ll", imports={}, **pool_constants(host().triple))
    new = PYFUNCTYPE(c_void_p, c_int64)(code.address("gradloom_pool_new"))
    reset = PYFUNCTYPE(None, c_void_p, c_int64)(code.address("gradloom_pool_reset"))
    state = new(threads)
    if not state:
        raise MemoryError("cannot allocate the thread pool")
    os.register_at_fork(after_in_child=lambda: reset(state, threads))
    return Pool(state, code.address(PARALLEL))


@once
def dispatcher() -> Array[c_void_p]:
    """The pool as exported code takes it: see `dispatch.ll`."""
    return (c_void_p * 2)(pool().parallel, pool().state)
