"""Gives a flat function the native entry that XLA calls. `xla_handler.ll` is its code."""

from __future__ import annotations

import ctypes
import hashlib
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from gradloom._adapters.flat_function import FlatFunction
from gradloom._native.machine_code import MachineCode
from gradloom.runtime.executable import ENTRY, workspace_size
from gradloom.runtime.loader import LoadedCode, load_runtime, start_runtime
from gradloom.runtime.pool import PARALLEL, pool

_handlers: dict[str, Handler] = {}  # for good, since XLA cannot forget one


def handler_of(function: FlatFunction) -> Handler:
    """It is named after its content, so equal functions share one."""
    code, constants = function.machine_code()
    digest = hashlib.sha256(code.encode())
    for constant in constants:
        digest.update(constant.tobytes())
    name = f"gradloom_{digest.hexdigest()[:32]}"
    return _handlers.get(name) or _handlers.setdefault(name, Handler(name, code, constants))


class Handler:
    """An `XLA_FFI_Handler` at `address`, and the owner of all that it points at."""

    def __init__(self, name: str, code: MachineCode, constants: list[NDArray[Any]]) -> None:
        self.name, self._constants = name, constants
        self._data = (ctypes.c_void_p * len(constants))(*(c.ctypes.data for c in constants))
        halves = [half.encode() for message in code.messages for half in message]
        self._messages = (ctypes.c_char_p * len(halves))(*halves)

        self._kernels = LoadedCode(code.objects, {PARALLEL: pool().parallel})
        self._kernels.keep_forever()
        started = start_runtime(
            Path(__file__).with_suffix(".ll"),
            entry=self._kernels.address(ENTRY),
            pool=pool().state,
            workspace_bytes=workspace_size(code.arena_bytes, code.scratch_bytes),
            constant_count=len(constants),
            constants=ctypes.addressof(self._data),
            messages=ctypes.addressof(self._messages),
        )
        self._code = load_runtime(started, {})
        self.address = self._code.address("gradloom_xla_handler")
