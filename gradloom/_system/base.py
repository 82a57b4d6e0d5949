"""What Gradloom asks of a system, answered as far as POSIX and the standard library can."""

from __future__ import annotations

import ctypes
import functools
import os
import shlex
import stat
import sys
from collections.abc import Callable
from typing import TextIO

Undo = list[Callable[[], object]]  # builtins, which Ctrl-C cannot cut short: see `Undoing`

_FENV_BYTES = 128  # more than any system's `fenv_t`


class System:
    name = sys.platform
    architectures: tuple[str, ...] = ()  # those that machine code runs on

    def cores(self) -> int:
        """All that are worth running on, whatever this process may use."""
        return os.cpu_count() or 1

    def usable_cores(self) -> int:
        return self.cores()

    def data_cache_bytes(self) -> dict[int, int]:
        """One core's part of each level that the system describes."""
        return {}

    def arm_features(self) -> set[str]:
        """LLVM's names for the extensions of AArch64 that kernels use, and it does not look for."""
        return set()

    def c_functions(self) -> dict[str, int]:
        """The addresses of those that a search of the process might find in the wrong library."""
        return {}

    def reset_float_mode(self, undo: Undo) -> None:
        """First appends a builtin that brings the thread's mode back."""
        libc, saved = ctypes.CDLL(None), ctypes.create_string_buffer(_FENV_BYTES)
        libc.fegetenv(saved)
        undo.append(functools.partial(libc.fesetenv, saved))
        libc.fesetenv(self._default_float_environment(libc))

    def _default_float_environment(self, libc: ctypes.CDLL) -> object:
        """C's `FE_DFL_ENV`."""
        return ctypes.c_void_p(-1)

    def cache_home(self) -> str:
        """The folder for the user's caches. It is not absolute if they have none."""
        return os.path.expanduser("~/.cache")

    def user(self) -> str:
        """Tells the users of a shared folder apart, in the name of a file."""
        return str(os.geteuid())

    def open_private(self, path: str, flags: int) -> int:
        """Follows no link, and waits for no pipe, that has taken the place of a file."""
        return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)

    def is_own(self, file: os.stat_result) -> bool:
        return file.st_uid == os.geteuid()

    def may_others_write(self, file: os.stat_result) -> bool:
        return bool(file.st_mode & (stat.S_IWGRP | stat.S_IWOTH))

    def split_command(self, command: str) -> list[str]:
        return shlex.split(command)

    def obeys_escapes(self, stream: TextIO) -> bool:
        """Whether it is a terminal that can show colours and erase a line."""
        return stream.isatty() and os.environ.get("TERM") != "dumb"

    def is_broken_pipe(self, error: OSError) -> bool:
        return isinstance(error, BrokenPipeError)
