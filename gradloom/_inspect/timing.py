"""Times each launch of a program, in place: with the caches as its predecessors leave them."""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradloom._native.formulas import slot_of
from gradloom._native.machine_code import host_target
from gradloom.compiler.codegen.module import emit_module
from gradloom.compiler.loops.ir import Program
from gradloom.runtime import llvm
from gradloom.runtime.executable import Executable, Slot
from gradloom.runtime.varying import sized

_FEWEST_CALLS, _MOST_CALLS = 3, 1000
_LAUNCH = re.compile(r"^  call void .*@kernel\..*$", re.MULTILINE)
# Fills one `timespec` of the table that follows the program's own arguments.
_STAMP = """
declare i32 @clock_gettime(i32, ptr)

define internal void @gradloom.stamp(ptr %arguments, i64 %number) {{
  %slot = getelementptr ptr, ptr %arguments, i64 {position}
  %table = load ptr, ptr %slot
  %stamp = getelementptr [2 x i64], ptr %table, i64 %number
  call i32 @clock_gettime(i32 {clock}, ptr %stamp)
  ret void
}}
"""


def launch_times(
    program: Program,
    inputs: Sequence[NDArray[Any]],
    seconds: float,
    sizes: Mapping[str, int] | None = None,
    on_failure: Callable[[int, int], Exception] = AssertionError,
    **options: Any,
) -> NDArray[np.float64]:
    """Calls the program for about this long. Gives a row for each call, and a column a launch.

    The `inputs` include any sizes and the constants. The `options` are those of `Executable`.
    """
    results = [sized(slot_of(t), sizes or {}) for t in program.arguments[len(inputs) :]]
    # Made-up data may fail a check, but is harmless to run: nothing reads out of range.
    ir = emit_module(replace(program, checks=()), host_target())
    call = Executable(
        llvm.object_code(_with_stamps(ir, len(program.arguments))),
        inputs=[],
        constants=inputs,
        outputs=[*results, Slot((len(program.launches), 2, 2), np.dtype(np.int64))],
        arena_bytes=program.arena_bytes,
        scratch_bytes=program.scratch_bytes,
        returns_tuple=True,
        on_failure=on_failure,
        **options,
    ).call
    call()  # wakes the threads, and touches the memory
    times: list[NDArray[np.float64]] = []
    end = time.monotonic() + seconds
    while len(times) < _FEWEST_CALLS or (len(times) < _MOST_CALLS and time.monotonic() < end):
        stamps = call()[-1]
        times.append((stamps[:, 1] - stamps[:, 0]) @ np.array([1, 1e-9]))
    return np.array(times)


def _with_stamps(ir: str, position: int) -> str:
    stamps = (f"  call void @gradloom.stamp(ptr %arguments, i64 {k})" for k in itertools.count())
    ir = _LAUNCH.sub(lambda launch: f"{next(stamps)}\n{launch[0]}\n{next(stamps)}", ir)
    return ir + _STAMP.format(position=position, clock=time.CLOCK_MONOTONIC)
