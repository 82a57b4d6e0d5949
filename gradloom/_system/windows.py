"""Windows, through kernel32 and the Universal C Runtime."""

from __future__ import annotations

import ctypes
import errno
import functools
import importlib
import os
import shlex
import struct
from typing import TextIO

from gradloom._system.base import System, Undo

_THIS_PROCESS = ctypes.c_void_p(-1)
_FROM_C = ("__intrinsic_setjmp", "longjmp", "malloc", "free", "memcmp", "memcpy", "memset")
_DENORMALS_AND_ROUNDING = 0x0300_0300  # _MCW_DN | _MCW_RC, whose defaults are zero
_VIRTUAL_TERMINAL_PROCESSING = 4

# SYSTEM_LOGICAL_PROCESSOR_INFORMATION: a mask of CPUs, what they share, and if that is a cache,
# its level, size and type.
_SHARED_PART = struct.Struct("<QI4xB3xII4x")
_CORE, _CACHE = 0, 2
_UNIFIED, _DATA = 0, 2


class Windows(System):
    name = "Windows"
    architectures = ("x86_64",)

    def usable_cores(self) -> int:
        """The mask is empty for a process that spans processor groups."""
        allowed, present = ctypes.c_uint64(), ctypes.c_uint64()
        ask = _library("kernel32").GetProcessAffinityMask
        ask(_THIS_PROCESS, ctypes.byref(allowed), ctypes.byref(present))
        return allowed.value.bit_count() or self.cores()

    def data_cache_bytes(self) -> dict[int, int]:
        ask, size = _library("kernel32").GetLogicalProcessorInformation, ctypes.c_uint32(0)
        ask(None, ctypes.byref(size))
        table = ctypes.create_string_buffer(size.value)
        return data_cache_bytes(table.raw) if ask(table, ctypes.byref(size)) else {}

    def c_functions(self) -> dict[str, int]:
        """A process may hold several C libraries, and LLVM would search the latest first."""
        library = _library("ucrtbase")
        return {name: ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in _FROM_C}

    def reset_float_mode(self, undo: Undo) -> None:
        control = _library("ucrtbase")["_controlfp"]
        undo.append(functools.partial(control, control(0, 0), _DENORMALS_AND_ROUNDING))
        control(0, _DENORMALS_AND_ROUNDING)

    def cache_home(self) -> str:
        return os.environ.get("LOCALAPPDATA", "")

    # `stat` knows no owners here. A folder's access list guards the files in it instead.

    def user(self) -> str:
        return "0"

    def open_private(self, path: str, flags: int) -> int:
        return os.open(path, flags, 0o600)

    def is_own(self, file: os.stat_result) -> bool:
        return True

    def may_others_write(self, file: os.stat_result) -> bool:
        return False

    def split_command(self, command: str) -> list[str]:
        """A backslash is part of a path."""
        return shlex.split(command.replace("\\", "\\\\"))

    def obeys_escapes(self, stream: TextIO) -> bool:
        """Old consoles print them, and `NUL` passes for a terminal."""
        if not stream.isatty():
            return False
        handle = ctypes.c_void_p(importlib.import_module("msvcrt").get_osfhandle(stream.fileno()))
        mode = ctypes.c_uint32(0)
        _library("kernel32").GetConsoleMode(handle, ctypes.byref(mode))
        return bool(mode.value & _VIRTUAL_TERMINAL_PROCESSING)

    def is_broken_pipe(self, error: OSError) -> bool:
        """The C library reports a write to one as an invalid argument."""
        return error.errno == errno.EPIPE or (error.errno == errno.EINVAL and not error.filename)


def data_cache_bytes(table: bytes) -> dict[int, int]:
    """The first core's part of each level, by the table of `GetLogicalProcessorInformation`."""
    parts = list(_SHARED_PART.iter_unpack(table))
    cores = [cpus for cpus, shared, *_ in parts if shared == _CORE]
    return {
        level: size // (sum(1 for core in cores if core & cpus) or 1)
        for cpus, shared, level, size, kind in parts
        if shared == _CACHE and cpus & 1 and kind in (_UNIFIED, _DATA) and size
    }


_library = functools.cache(ctypes.CDLL)
