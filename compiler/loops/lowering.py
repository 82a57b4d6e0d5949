"""Lowers a schedule to a program: one kernel for each distinct group, and a plan of the memory."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from gradloom.compiler.ir.dtypes import I64
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.loops.frame import Frame
from gradloom.compiler.loops.in_place import overwritten_operands
from gradloom.compiler.loops.ir import ALIGNMENT, Kernel, Launch, Program, Sizes
from gradloom.compiler.loops.kernel import KernelLowering
from gradloom.compiler.loops.memory import place
from gradloom.compiler.schedule.schedule import Schedule


def lower_schedule(schedule: Schedule) -> Program:
    graph, finals = schedule.graph, unread_outputs(schedule)
    kernels: dict[Hashable, Kernel] = {}
    launches = []
    dims = tuple(graph.dims)
    sizes = Sizes(Tensor("sizes", (len(dims),), I64), dims) if dims else None
    for group in schedule.groups:
        frame = Frame(schedule, group, sizes)
        key = group.structure, *[stage.tensor in finals for stage in group.stages]
        if key not in kernels:
            kernels[key] = KernelLowering(frame, finals).lower()
        launches.append(Launch(kernels[key], frame.arguments))

    arguments = (
        *graph.inputs,
        *([sizes.buffer] if sizes else []),
        *schedule.constants,
        *graph.outputs,
    )
    arena, arena_bytes = _plan_arena(schedule, launches, set(arguments))
    checks, requirements = graph.checks, tuple(graph.requirements)
    return Program(arguments, arena, arena_bytes, tuple(launches), checks, sizes, requirements)


def unread_outputs(schedule: Schedule) -> set[Tensor]:
    return set(schedule.graph.outputs).difference(*(group.reads for group in schedule.groups))


def _plan_arena(
    schedule: Schedule, launches: Sequence[Launch], given: set[Tensor]
) -> tuple[dict[Tensor, int], int]:
    steps = [[t for t in launch.arguments if t not in given] for launch in launches]
    steps.append([check.tensor for check in schedule.graph.checks])
    last_use = {tensor: step for step, tensors in enumerate(steps) for tensor in tensors}
    homes = {tensor: tensor for tensor in last_use}
    for step, group in enumerate(schedule.groups):
        dying = [tensor for tensor in steps[step] if last_use[tensor] == step]
        for result, operand in overwritten_operands(group, schedule.layouts, dying, given):
            homes[result] = homes[operand]
    # The workspace opens with the value that made a check fail.
    offsets, size = place(
        [dict.fromkeys(homes[t] for t in step) for step in steps], start=ALIGNMENT
    )
    return {tensor: offsets[home] for tensor, home in homes.items()}, size
