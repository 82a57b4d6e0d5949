"""Machine code as a Python function of NumPy arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from ctypes import Array, addressof, c_int64, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from gradloom.runtime.call import (
    Builtin,
    Plan,
    SlotRecord,
    builtin_factory,
    new_builtin,
    start_call_code,
)
from gradloom.runtime.debug_print import PRINT, print_function
from gradloom.runtime.host import thread_count
from gradloom.runtime.loader import LoadedCode
from gradloom.runtime.pool import PARALLEL, Dispatcher, dispatcher, pool
from gradloom.runtime.symbols import undefined_symbols
from gradloom.runtime.units import size_text

ENTRY = "gradloom_entry"

# Larger sizes are clamped to this one, which fails to allocate where they might wrap around.
_IMPOSSIBLE_BYTES = 1 << 60

_NUMBER_TYPES = {np.dtype(np.float64): float, np.dtype(np.int64): int, np.dtype(np.bool_): bool}


@dataclass(frozen=True)
class Slot:
    """An argument or a result.

    With `is_number`, the argument is a Python float (f64), bool, or int (i64, but only values
    that fit i32 match), and the code gets a pointer to its value. A result with a `donor` is the
    array of that input, written over.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_number: bool = False
    donor: int | None = None

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Entry:
    code: LoadedCode
    symbol: str
    dispatcher: int | None  # the address of what runs its tasks: see `dispatch.ll`


class Executable:
    """An object file that defines `i32 gradloom_entry(ptr arguments, ptr workspace, ptr pool)`.

    `arguments` holds the data pointers of the inputs, the constants and the outputs. `workspace`
    is 64-byte aligned and private to the call: the arena, then scratch for each thread. The entry
    returns 0, or the number of a failed check with the offending i64 at the start of `workspace`.

    `call(*inputs)` returns the outputs, or raises `on_failure(check, value)`. It does nothing and
    returns None unless every input is exactly of its slot's kind: an `ndarray` (no subclass) of
    that shape and dtype, C-contiguous and aligned, or a Python number. It keeps the code alive.
    When memory runs out, it raises an `OutOfMemory` that opens with `name`, and ends with
    `workspace_note` if the workspace is to blame. Between tasks it runs Python's signal handlers,
    and raises what they raise.

    Code that is loaded already, or whose entry has another name, is given as an `Entry`.
    """

    def __init__(
        self,
        code: bytes | Entry,
        *,
        inputs: Sequence[Slot],
        constants: Sequence[ndarray[Any, Any]],
        outputs: Sequence[Slot],
        arena_bytes: int,
        scratch_bytes: int,
        returns_tuple: bool,
        on_failure: Callable[[int, int], Exception],
        name: str = "compiled code",
        workspace_note: str = "",
    ) -> None:
        if not returns_tuple and len(outputs) != 1:
            raise ValueError(f"{len(outputs)} outputs can only be returned as a tuple")
        constants = [np.require(constant, requirements=["C", "A"]) for constant in constants]
        workspace_bytes = workspace_size(arena_bytes, scratch_bytes)
        frame_bytes = workspace_bytes + 8 * (2 * len(inputs) + len(constants) + len(outputs))

        entry = code if isinstance(code, Entry) else load_entry([code])
        plan = Plan(
            entry=entry.code.address(entry.symbol),
            dispatcher=entry.dispatcher,
            input_count=len(inputs),
            inputs=_records(inputs),
            constant_count=len(constants),
            constants=(c_void_p * len(constants))(*(array.ctypes.data for array in constants)),
            output_count=len(outputs),
            outputs=_records(outputs),
            workspace_bytes=workspace_bytes,
            frame_bytes=min(frame_bytes, _IMPOSSIBLE_BYTES),
            returns_tuple=returns_tuple,
            on_failure=on_failure,
            no_memory_message=_no_memory_message(name, outputs, workspace_bytes, workspace_note),
            run_watched=entry.dispatcher and pool().run_watched,
            donates=any(slot.donor is not None for slot in outputs),
        )
        self.call: Builtin = new_builtin(plan, keep_alive=(entry, constants))


def prepare_runtime(is_parallel: bool) -> None:
    """Compiles and loads what a first call would otherwise wait for."""
    start_call_code()
    if is_parallel:
        pool()
    builtin_factory()


def load_entry(objects: Sequence[bytes], threads: Callable[[], Dispatcher] = dispatcher) -> Entry:
    """The last object has the entry. `threads` gives the dispatcher for parallel kernels."""
    needed = undefined_symbols(objects[-1])
    if needed.isdisjoint([PARALLEL, PRINT]):
        return Entry(LoadedCode(objects, {}), ENTRY, None)
    imports = {PARALLEL: pool().watched_parallel}
    if PRINT in needed:
        imports[PRINT] = print_function()
    return Entry(LoadedCode(objects, imports), ENTRY, addressof(threads()))


def workspace_size(arena_bytes: int, scratch_bytes: int) -> int:
    """Even an empty workspace has room for the value of a failed check."""
    return max(64, arena_bytes + thread_count() * scratch_bytes)


def _no_memory_message(name: str, outputs: Sequence[Slot], workspace_bytes: int, note: str) -> str:
    total = workspace_bytes + sum(slot.bytes for slot in outputs)
    largest = max(outputs, key=lambda slot: slot.bytes, default=None)
    if largest is None or largest.bytes < workspace_bytes:
        part = f"{size_text(workspace_bytes)} of it for intermediate values.{note}"
    else:
        part = f"and its largest result is {largest.dtype}{list(largest.shape)}."
    return f"{name}: there is not enough memory. The call needs {size_text(total)}, {part}"


def _records(slots: Sequence[Slot]) -> Array[SlotRecord]:
    return (SlotRecord * len(slots))(*map(_record, slots))


def _record(slot: Slot) -> SlotRecord:
    dtype = np.dtype(slot.dtype)
    return SlotRecord(
        type=_NUMBER_TYPES[dtype] if slot.is_number else ndarray,
        dtype=dtype,
        rank=len(slot.shape),
        shape=(c_int64 * len(slot.shape))(*slot.shape),
        bytes=min(slot.bytes, _IMPOSSIBLE_BYTES),
        donor=-1 if slot.donor is None else slot.donor,
    )
