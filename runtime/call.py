"""The Python side of `call.ll`: the records that it reads, and the builtins that run it."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import POINTER, PYFUNCTYPE, c_int64, c_void_p, py_object
from typing import Any

from gradloom.dsl.diagnostics import OutOfMemory
from gradloom.runtime import numpy_abi
from gradloom.runtime.binding import once
from gradloom.runtime.loader import load_runtime, start_runtime
from gradloom.runtime.templates import struct_constants

# The most memory that is kept for reuse, over all executables.
MAX_IDLE_BYTES = 512 << 20

# The ways in which a call fails, other than by a check, whose numbers start at 1.
UNFIT_DONOR = 0  # before the entry runs: see `donation.ll`
INTERRUPTED = -1  # a signal handler or a print has set an exception
FORKED = -2  # while donated inputs were being written

Builtin = Callable[..., Any]


class SlotRecord(ctypes.Structure):
    _fields_ = (
        ("type", py_object),  # exactly: ndarray, float, int or bool
        ("dtype", py_object),
        ("rank", c_int64),
        ("shape", POINTER(c_int64)),
        ("bytes", c_int64),
        ("donor", c_int64),  # of an output: the input whose array it is, or -1
    )


class Plan(ctypes.Structure):
    _fields_ = (
        ("entry", c_void_p),
        ("dispatcher", c_void_p),  # null if the code takes none
        ("input_count", c_int64),
        ("inputs", POINTER(SlotRecord)),
        ("constant_count", c_int64),
        ("constants", POINTER(c_void_p)),
        ("output_count", c_int64),
        ("outputs", POINTER(SlotRecord)),
        ("workspace_bytes", c_int64),
        ("frame_bytes", c_int64),  # the workspace, the data pointers, and 8 bytes for each input
        ("returns_tuple", c_int64),
        ("on_failure", py_object),
        ("no_memory_message", py_object),
        ("run_watched", c_void_p),  # with a dispatcher: see `signals.ll`
        ("donates", c_int64),  # whether any output has a donor
    )


def new_builtin(plan: Plan, *, keep_alive: object) -> Builtin:
    """A builtin function that runs `plan`. `keep_alive` owns what its raw addresses point at."""
    return builtin_factory()((ctypes.addressof(plan), plan, keep_alive))


@once
def start_call_code() -> Callable[[], bytes]:
    return start_runtime(
        "call.ll",
        "buffers.ll",
        "donation.ll",
        **struct_constants(Plan=Plan, Slot=SlotRecord, Array=numpy_abi.Array),
        contiguous_and_aligned=numpy_abi.C_CONTIGUOUS | numpy_abi.ALIGNED,
        owns_data=numpy_abi.OWNS_DATA,
        writeable=numpy_abi.WRITEABLE,
        max_idle_bytes=MAX_IDLE_BYTES,
        unfit_donor=UNFIT_DONOR,
        interrupted=INTERRUPTED,
    )


@once
def builtin_factory() -> Callable[[object], Builtin]:
    imports = {**numpy_abi.numpy_imports(), "gradloom_OutOfMemory": id(OutOfMemory)}
    code = load_runtime(start_call_code(), imports)
    PYFUNCTYPE(None)(code.address("gradloom_start"))()
    return PYFUNCTYPE(py_object, py_object)(code.address("gradloom_new_builtin"))
