"""A traced graph on its way to machine code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gradloom._arrays import Argument, Spec
from gradloom._trees import Structure
from gradloom.compiler.ir.fingerprint import graph_fingerprint
from gradloom.compiler.ir.graph import Graph
from gradloom.compiler.ir.printing import graph_text
from gradloom.compiler.loops.printing import program_text
from gradloom.compiler.passes.prune import prune
from gradloom.compiler.pipeline import Compilation
from gradloom.compiler.target import Target
from gradloom.dsl.diagnostics import Error, suggest
from gradloom.runtime import llvm
from gradloom.runtime.executable import Executable, Slot
from gradloom.runtime.host import host

# Takes plain arrays and numbers. Returns None if they are not of the kinds it was compiled for.
NativeCall = Callable[..., Any]
Code = tuple[NativeCall, Structure]  # with the tree that its results fill


def no_code(*arguments: Any) -> None:
    """Declines every call, as compiled code does for arguments of another kind."""


NO_CODE: Code = no_code, None

STAGES: dict[str, Callable[[Compilation], str]] = {
    "graph": lambda compilation: graph_text(compilation.graph),
    "loops": lambda compilation: program_text(compilation.program),
    "llvm": lambda compilation: compilation.llvm,
    "llvm-opt": lambda compilation: llvm.optimised_text(compilation.llvm),
    "asm": lambda compilation: llvm.assembly(compilation.llvm),
}


def host_target() -> Target:
    cpu = host()
    return Target(cpu.triple, cpu.cpu, cpu.features, cpu.l1_bytes, cpu.l2_bytes, cpu.cores)


class Lowered:
    """A function at fixed shapes, in each of the forms that the compiler takes it through."""

    def __init__(self, graph: Graph) -> None:
        self._compilation = Compilation(graph, host_target())

    def text(self, stage: str = "llvm") -> str:
        """One of "graph", "loops", "llvm", "llvm-opt" and "asm". Its format may change."""
        if not isinstance(stage, str) or stage not in STAGES:
            hint = suggest(str(stage), STAGES) or ""
            raise Error(
                f"there is no stage {stage!r}; there are {', '.join(STAGES)}. {hint}".strip()
            )
        return STAGES[stage](self._compilation)


def compile_graph(
    graph: Graph, are_numbers: Sequence[bool], returns_tuple: bool = True
) -> NativeCall:
    compilation = Compilation(graph, host_target())
    program = compilation.program
    messages = [check.message for check in program.checks]
    return Executable(
        llvm.object_code(compilation.llvm),
        inputs=[Slot(t.shape, t.dtype.numpy, flag) for t, flag in zip(graph.inputs, are_numbers)],
        constants=list(compilation.graph.constants.values()),
        outputs=[Slot(tensor.shape, tensor.dtype.numpy) for tensor in graph.outputs],
        arena_bytes=program.arena_bytes,
        scratch_bytes=program.scratch_bytes,
        returns_tuple=returns_tuple,
        on_failure=lambda check, value: Error(str(value).join(messages[check - 1])),
    ).call


def are_numbers(arguments: Sequence[Argument]) -> tuple[bool, ...]:
    if any(isinstance(argument, Spec) for argument in arguments):
        raise Error("a Spec has no values to compute with. Pass it to `lower`, or pass an array.")
    return tuple(not isinstance(argument, np.ndarray) for argument in arguments)


def run_graph(graph: Graph, arguments: Sequence[Argument]) -> tuple[Any, ...]:
    """Runs a graph that is traced anew for each call. Equal graphs share their machine code."""
    graph = prune(graph)
    arguments = [*arguments, *graph.constants.values()]
    graph = replace(graph, inputs=(*graph.inputs, *graph.constants), constants={})
    call = _shared_code(_Request(graph_fingerprint(graph), are_numbers(arguments), graph))
    return tuple(call(*arguments))


@dataclass(frozen=True)
class _Request:
    fingerprint: Hashable
    are_numbers: tuple[bool, ...]
    graph: Graph = field(compare=False)


@functools.lru_cache(maxsize=256)
def _shared_code(request: _Request) -> NativeCall:
    return compile_graph(request.graph, request.are_numbers)
