"""Fills part of a result with its reducer's identity, before a stage accumulates into it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import gcd

from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.graph import Stage, identity
from gradloom.compiler.ir.index import Var, literal, most
from gradloom.compiler.loops.access import View, Window
from gradloom.compiler.loops.frame import Frame
from gradloom.compiler.loops.ir import Statement
from gradloom.compiler.loops.nest import NestLowering, Setting, Values
from gradloom.compiler.schedule.nest import LoopLevel, Nest


def clear_tile(
    frame: Frame, stage: Stage, fixed: Values, windows: Mapping[Var, Window]
) -> list[Statement]:
    tensor = stage.tensor
    axes = [
        s if isinstance(s, Var) and s in stage.axes else Var(f"at.{k}", extent)
        for k, (s, extent) in enumerate(zip(stage.subscripts, tensor.shape))
    ]
    order, strides = frame.schedule.layouts.order(tensor), frame.views[tensor].strides
    ordered = [axes[axis] for axis in order]
    loops = [LoopLevel((var,), False) for var in ordered if var not in fixed and var.extent != 1]
    if loops:
        lanes = _lanes(frame, tensor)
        is_whole = len(loops) == sum(var.extent != 1 for var in ordered)
        # Short rows that are cleared whole run on into each other, unless they are padded.
        is_whole &= len(order) > 1 and strides[order[-2]] == tensor.shape[order[-1]]
        while is_whole and len(loops) > 1 and loops[-1].extent in range(4 * lanes):
            members = loops[-2].members + loops[-1].members
            if not windows.keys().isdisjoint(members):
                break
            loops[-2:] = [LoopLevel(members, False)]
        window = windows.get(loops[-1].members[0])
        sizes = [most(each.size) for each in window.nested] if window else []
        loops[-1] = replace(loops[-1], lanes=gcd(lanes, *sizes))
    return _fill(tensor, axes, stage, loops, Setting(frame.views, windows, fixed))


def clear_run(frame: Frame, stage: Stage, run: Window) -> list[Statement]:
    """The window counts elements in the order of memory."""
    tensor = stage.tensor
    flat, at = replace(tensor, shape=(tensor.size,)), Var("at", tensor.size)
    view = View(frame.views[tensor].buffer, [1], literal(0))
    loop = LoopLevel((at,), False, _lanes(frame, tensor))
    return _fill(flat, [at], stage, [loop], Setting({flat: view}, {at: run}, {}))


def _lanes(frame: Frame, tensor: Tensor) -> int:
    return frame.schedule.target.vector_bytes // max(tensor.dtype.bytes, 4)


def _fill(
    tensor: Tensor, axes: Sequence[Var], stage: Stage, loops: Sequence[LoopLevel], setting: Setting
) -> list[Statement]:
    fill = Stage(tensor, tuple(axes), identity(str(stage.reducer), tensor.dtype))
    return NestLowering(fill, Nest(tuple(loops), 0), setting).lower()
