"""The one door to llvmlite: imported at first use, and safe under threads, fork and exit."""

from __future__ import annotations

import atexit
import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")

_lock = threading.RLock()
_llvm: Any = None


@contextmanager
def locked_llvm() -> Iterator[Any]:
    """`llvmlite.binding`, initialised, for this thread alone."""
    global _llvm
    with _lock:
        if _llvm is None:
            import llvmlite.binding

            llvmlite.binding.initialize_native_target()
            llvmlite.binding.initialize_native_asmprinter()
            _llvm = llvmlite.binding
            # Exit runs LLVM's static destructors: keep daemon threads out of it from then on.
            atexit.register(_lock.acquire)
        yield _llvm


def once(build: Callable[[], T]) -> Callable[[], T]:
    """Like `functools.cache`, but threads that race still get the same value."""
    cached = functools.cache(build)

    @functools.wraps(build)
    def get() -> T:
        with _lock:
            return cached()

    return get


# A child would inherit a held lock without the thread that releases it, so a fork waits for ours
# and for llvmlite's own, which finalisers and other libraries take.
def _before_fork() -> None:
    _lock.acquire()
    if _llvm is not None:
        _llvm.ffi.lib._lock.__enter__()


def _after_fork() -> None:
    if _llvm is not None:
        _llvm.ffi.lib._lock.__exit__()
    _lock.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
