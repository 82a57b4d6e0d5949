"""The process's one thread pool. `pool.ll` and `signals.ll` are its code."""

from __future__ import annotations

import threading
from collections.abc import Callable
from ctypes import PYFUNCTYPE, Structure, c_int64, c_void_p
from dataclasses import dataclass

from gradloom._system import at_fork
from gradloom._system.abi import architecture_of
from gradloom.dsl.diagnostics import OutOfMemory
from gradloom.runtime.binding import once
from gradloom.runtime.call import FORKED, INTERRUPTED
from gradloom.runtime.host import host, thread_count
from gradloom.runtime.loader import load_runtime, start_runtime

PARALLEL = "gradloom_parallel"

# Long enough to bridge back-to-back calls from Python.
SPIN_NANOSECONDS = 100_000

# How often a long call runs signal handlers. Each time, it may wait 5 ms for the GIL.
HANDLER_NANOSECONDS = 50_000_000

_PAUSE = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.hint(i32 1)",
}


class Dispatcher(Structure):
    """What runs the tasks of a parallel kernel: see `dispatch.ll`."""

    _fields_ = (("parallel", c_void_p), ("pool", c_void_p))


@dataclass(frozen=True)
class Pool:
    """The addresses of the pool's state and functions. A fork changes none of them."""

    state: int
    parallel: int
    run_watched: int
    watched_parallel: int


def pool_constants(triple: str) -> dict[str, object]:
    """What `pool.ll` leaves open."""
    return {
        "pause": _PAUSE.get(architecture_of(triple), ""),
        "spin_nanoseconds": SPIN_NANOSECONDS,
    }


@once
def start_pool_code() -> Callable[[], bytes]:
    return start_runtime(
        "pool.ll",
        "watch.ll",
        "signals.ll",
        **pool_constants(host().triple),
        handler_nanoseconds=HANDLER_NANOSECONDS,
        interrupted=INTERRUPTED,
        forked=FORKED,
    )


@once
def pool() -> Pool:
    threads, code = thread_count(), load_runtime(start_pool_code(), {})
    new = PYFUNCTYPE(c_void_p, c_int64)(code.address("gradloom_pool_new"))
    reset = PYFUNCTYPE(None, c_void_p, c_int64)(code.address("gradloom_pool_reset"))
    set_main_thread = PYFUNCTYPE(None, c_int64)(code.address("gradloom_set_main_thread"))
    state = new(threads)
    if not state:
        raise OutOfMemory("there is not enough memory for the thread pool")
    set_main_thread(threading.main_thread().ident)
    at_fork(after_in_child=lambda: reset(state, threads))
    at_fork(after_in_child=lambda: set_main_thread(threading.get_ident()))
    functions = PARALLEL, "gradloom_run_watched", "gradloom_watched_parallel"
    return Pool(state, *map(code.address, functions))


@once
def dispatcher() -> Dispatcher:
    """The pool as a call takes it."""
    return Dispatcher(pool().parallel, pool().state)
