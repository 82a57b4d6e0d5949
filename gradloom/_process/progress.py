"""One line on the terminal while a slow compile runs, and nothing otherwise."""

from __future__ import annotations

import os
import sys
import threading
import time
from contextlib import suppress
from contextvars import ContextVar
from functools import partial

from gradloom._system import SYSTEM
from gradloom._system.base import Undo

QUIET_SECONDS = 2.0
_REDRAW_SECONDS = 0.1
_TRACING = "tracing"
_ERASE = "\r\x1b[K"

_current: ContextVar[_Line | None] = ContextVar("progress", default=None)
_screen = threading.Lock()  # threads that compile at once take turns at the one line


def show_progress(name: str, undo: Undo) -> None:
    """The first phase is tracing. A compile inside another shares its line."""
    if not _current.get() and (terminal := _terminal()) is not None:
        line = _Line(name, terminal)
        undo += [partial(_current.set, None), line.working.release, line.wait_until_erased]
        _current.set(line)
        with suppress(RuntimeError):  # no thread is to be had, and the compile needs none
            line.start()


def enter_phase(phase: str) -> None:
    if line := _current.get():
        line.phase = phase


def _terminal() -> int | None:
    """The descriptor of stderr, if that is a terminal which can erase a line."""
    with suppress(AttributeError, OSError, ValueError):  # it may be absent, replaced or closed
        if SYSTEM.obeys_escapes(sys.stderr):
            return sys.stderr.fileno()
    return None


class _Line(threading.Thread):
    """A thread, because one call into LLVM can last for seconds."""

    def __init__(self, function: str, terminal: int) -> None:
        super().__init__(name="gradloom-progress", daemon=True)
        self.phase = _TRACING
        self._function, self._terminal = function, terminal
        self._began, self.working = time.monotonic(), threading.Lock()
        self.working.acquire()

    def wait_until_erased(self) -> None:
        if self.is_alive():
            self.join()

    def run(self) -> None:
        delay = QUIET_SECONDS
        while not self.working.acquire(timeout=delay):
            delay = _REDRAW_SECONDS
            # Tracing runs the user's code, which may be waiting at a debugger's prompt.
            may_be_debugging = self.phase == _TRACING and "pdb" in sys.modules
            if not may_be_debugging and _screen.acquire(blocking=False):
                with suppress(OSError):  # the terminal has gone
                    self._show_until_finished()
                _screen.release()
                return

    def _show_until_finished(self) -> None:
        while True:
            self._replace(self._text())
            if self.working.acquire(timeout=_REDRAW_SECONDS):
                return self._replace("")

    def _text(self) -> str:
        # A line that wraps cannot be erased. The name gives way first, and `^C` needs room too.
        width = max(1, (os.get_terminal_size(self._terminal).columns or 80) - 3)
        status = f": {self.phase}, {time.monotonic() - self._began:.1f} s"
        subject = f"compiling {self._function}".encode("unicode_escape").decode()
        return (subject[: max(0, width - len(status))] + status)[:width]

    def _replace(self, text: str) -> None:
        # Not through `sys.stderr`, whose lock a fork or an exit could find held.
        os.write(self._terminal, (_ERASE + text).encode())
