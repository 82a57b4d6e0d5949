"""Lowers a schedule to a program: one kernel for each distinct group, and a plan of the memory."""

from __future__ import annotations

from collections.abc import Hashable

from gradloom.compiler.loops.frame import Frame
from gradloom.compiler.loops.ir import ALIGNMENT, Kernel, Launch, Program
from gradloom.compiler.loops.kernel import KernelLowering
from gradloom.compiler.loops.memory import place
from gradloom.compiler.schedule.schedule import Schedule


def lower_schedule(schedule: Schedule) -> Program:
    graph = schedule.graph
    finals = set(graph.outputs).difference(*(group.reads for group in schedule.groups))
    kernels: dict[Hashable, Kernel] = {}
    launches = []
    for group in schedule.groups:
        frame = Frame(schedule, group)
        key = group.structure, *[stage.tensor in finals for stage in group.stages]
        if key not in kernels:
            kernels[key] = KernelLowering(frame, finals).lower()
        launches.append(Launch(kernels[key], frame.arguments))

    arguments = (*graph.inputs, *graph.constants, *graph.outputs)
    given = set(arguments)
    steps = [[t for t in launch.arguments if t not in given] for launch in launches]
    steps.append(list(dict.fromkeys(check.tensor for check in graph.checks)))
    # The workspace opens with the value that made a check fail.
    arena, arena_bytes = place(steps, start=ALIGNMENT)
    return Program(arguments, arena, arena_bytes, tuple(launches), graph.checks)
