"""The one door to llvmlite: imported at first use, safe under threads, signals, fork and exit."""

from __future__ import annotations

import _thread
import atexit
import functools
import mmap
import operator
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any, ParamSpec, TypeVar

from gradloom._system import SUPPORTED, SYSTEM, at_fork
from gradloom._system.abi import architecture_of
from gradloom._system.float_mode import in_default_float_mode
from gradloom.dsl.diagnostics import Error, OutOfMemory
from gradloom.runtime.llvmlite_internals import global_lock

P = ParamSpec("P")
T = TypeVar("T")
_Jobs = SimpleQueue[Callable[[], None]]

_STACK_BYTES = 8 << 20
_HEADROOM_BYTES = 32 << 20  # the stack, and what LLVM needs for a module of usual size
_BACKGROUND_BYTES = 256 << 20  # another thread also reserves a heap of its own

_lock = threading.RLock()
_llvm: Any = None
_jobs: _Jobs | None = None
_background: set[threading.Lock] = set()  # each is held until its work in the background ends


def on_llvm_thread(function: Callable[P, T]) -> Callable[P, T]:
    """Runs a function that uses LLVM on a thread that is kept for that, while the caller waits.

    Ctrl-C then ends the wait at once, and the work goes on to its end unheard. Raised inside
    llvmlite, it would come seconds late, and could leave a lock held or an object freed twice.
    """
    function = in_default_float_mode(function)  # LLVM folds some constants with the C library

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        work = functools.partial(function, *args, **kwargs)
        return work() if _holds_lock() or sys.is_finalizing() else _hand_over(work)

    return call


def _holds_lock() -> bool:
    try:
        threading.Condition(_lock).notify()  # the one public way to ask a lock for its owner
    except RuntimeError:
        return False
    return True


def _hand_over(work: Callable[[], T]) -> T:
    outcome: list[Callable[[], T]] = []
    unfinished = threading.Lock()

    def job() -> None:
        with _lock:
            outcome.append(_outcome_of(work))
            unfinished.release()

    if not _has_room(_HEADROOM_BYTES):
        raise OutOfMemory("there is not enough memory to compile or load machine code")
    if (jobs := _jobs or _start_llvm_thread()) is None:
        with _lock:
            return work()
    unfinished.acquire()
    jobs.put(job)
    while not unfinished.acquire(timeout=0.1):
        if jobs is not _jobs:  # a signal handler has forked, and the job stayed in the parent
            return _hand_over(work)
    return outcome.pop()()


def _start_llvm_thread() -> _Jobs | None:
    """Returns its queue, or None if no thread is to be had."""
    global _jobs

    def serve(jobs: _Jobs) -> None:
        while True:
            jobs.get()()

    with _lock:
        if _jobs is None and _start_thread(functools.partial(serve, jobs := _Jobs())):
            _jobs = jobs
    return _jobs


def _start_thread(run: Callable[[], None]) -> bool:
    usual_stack = threading.stack_size(_STACK_BYTES)
    try:
        _thread.start_new_thread(run, ())
    except RuntimeError:
        return False
    finally:
        threading.stack_size(usual_stack)
    return True


def in_background(work: Callable[[], T]) -> Callable[[], T]:
    """From the LLVM thread, starts work that shares nothing with any other use of LLVM.

    Returns a function that waits for the result. A fork and exit wait for it too.
    """
    outcome: list[Callable[[], T]] = []
    unfinished = threading.Lock()

    def run() -> None:
        outcome.append(_outcome_of(work))
        unfinished.release()
        _background.remove(unfinished)

    @on_llvm_thread
    def result() -> T:
        with unfinished:
            return outcome[0]()

    unfinished.acquire()
    _background.add(unfinished)
    if sys.is_finalizing() or not _has_room(_BACKGROUND_BYTES) or not _start_thread(run):
        run()
    return result


def _outcome_of(work: Callable[[], T]) -> Callable[[], T]:
    """Does the work. What it returns gives the result, or raises the error, on any thread."""
    try:
        result = work()
    except BaseException as caught:
        error = caught

        def fail() -> T:
            raise error

        return fail
    return lambda: result


def _take_llvm() -> None:
    """Returns once no other thread is inside LLVM, and keeps it so.

    Ctrl-C cannot end the wait: the fork or the exit that called for it would go ahead regardless.
    """
    taken: list[bool] = []
    while not taken or _background:
        with suppress(BaseException):
            if taken:
                time.sleep(0.001)
            else:  # in one builtin call, so that no handler runs between taking and noting it
                taken.extend(map(operator.call, [_lock.acquire]))


def _has_room(size: int) -> bool:
    """LLVM ends the process when an allocation fails, so this is asked first."""
    try:
        mmap.mmap(-1, size, access=mmap.ACCESS_COPY).close()
    except OSError:
        return False
    return True


@contextmanager
def locked_llvm() -> Iterator[Any]:
    """`llvmlite.binding`, initialised, for this thread alone. Use it on the LLVM thread."""
    global _llvm
    with _lock:
        if _llvm is None:
            if not SYSTEM.architectures:  # llvmlite may not even load there
                raise _unsupported(SYSTEM.name)
            import llvmlite.binding

            architecture = architecture_of(llvmlite.binding.get_process_triple())
            if architecture not in SYSTEM.architectures:
                raise _unsupported(f"{SYSTEM.name} on {architecture}")
            llvmlite.binding.initialize_native_target()
            llvmlite.binding.initialize_native_asmprinter()
            _llvm = llvmlite.binding
        yield _llvm


def _unsupported(machine: str) -> Error:
    known = (f"{each.name} on {' or '.join(each.architectures)}" for each in SUPPORTED.values())
    return Error(
        f"Gradloom cannot compile or run code under {machine}\n"
        f"It needs a Python that is built for one of these: {', '.join(known)}."
    )


def once(build: Callable[[], T]) -> Callable[[], T]:
    """Runs it on the LLVM thread, and keeps its result. Threads that race get the same one."""
    built: list[T] = []

    @on_llvm_thread
    def build_unless_built() -> None:
        if not built:
            built.append(build())

    @functools.wraps(build)
    def get() -> T:
        if not built:
            build_unless_built()
        return built[0]

    return get


class _LockAtExit:
    """Exit runs LLVM's static destructors, so daemon threads must be out of it by then.

    Another exit handler may wait for a thread that compiles. The lock is therefore taken only when
    `atexit` drops its handlers, after it has called them all.
    """

    is_exiting = False

    def __call__(self) -> None:
        self.is_exiting = True

    def __del__(self) -> None:
        if self.is_exiting:
            _take_llvm()


# A child would inherit a held lock without the thread that releases it, so a fork waits for ours
# and for llvmlite's own, which finalisers and other libraries take.
def _before_fork() -> None:
    _take_llvm()
    if _llvm is not None:
        global_lock(_llvm).__enter__()


def _after_fork() -> None:
    try:
        if _llvm is not None:
            global_lock(_llvm).__exit__()
    finally:
        _lock.release()


def _in_child() -> None:
    global _jobs
    _jobs = None
    _after_fork()


atexit.register(_LockAtExit())
at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
