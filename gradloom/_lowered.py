"""A traced graph on its way to machine code."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gradloom._arrays import Argument, Spec
from gradloom._machine_code import generated, machine_code, scheduled, simplified
from gradloom._progress import compiling
from gradloom._trees import Structure, flatten, leaf_names
from gradloom.compiler.frontend.values import is_number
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
_UNNAMED = "the function"

STAGES: dict[str, Callable[[Compilation], str]] = {
    "graph": lambda compilation: graph_text(simplified(compilation)),
    "loops": lambda compilation: program_text(scheduled(compilation)),
    "llvm": generated,
    "llvm-opt": lambda compilation: llvm.optimised_text(generated(compilation)),
    "asm": lambda compilation: llvm.assembly(generated(compilation)),
}


def host_target() -> Target:
    cpu = host()
    return Target(cpu.triple, cpu.cpu, cpu.features, cpu.l1_bytes, cpu.l2_bytes, cpu.cores)


@dataclass(frozen=True)
class Signature:
    """What a graph forgets about the function that it was traced from."""

    name: str
    arguments: tuple[str, ...]  # one for each input of the graph, such as `params.conv.0`
    are_numbers: tuple[bool, ...]  # whether each was given as a Python number
    argument_tree: Structure  # a dict, by parameter, of all that is not static
    results: tuple[str, ...]  # one for each output of the graph
    result_tree: Structure

    @classmethod
    def of(
        cls, name: str, arguments: Mapping[str, Any], results: Iterable[str], result_tree: Structure
    ) -> Signature:
        leaves, tree = flatten(dict(arguments))
        names = [leaf for key in arguments for leaf in leaf_names(flatten(arguments[key])[1], key)]
        return cls(
            name, tuple(names), tuple(map(is_number, leaves)), tree, tuple(results), result_tree
        )


class Lowered:
    """A function at fixed shapes, in each of the forms that the compiler takes it through."""

    def __init__(self, graph: Graph, signature: Signature) -> None:
        self._compilation, self._signature = Compilation(graph, host_target()), signature
        self._name = signature.name

    def text(self, stage: str = "llvm") -> str:
        """One of "graph", "loops", "llvm", "llvm-opt" and "asm". Its format may change."""
        if not isinstance(stage, str) or stage not in STAGES:
            hint = suggest(str(stage), STAGES) or ""
            raise Error(
                f"there is no stage {stage!r}; there are {', '.join(STAGES)}. {hint}".strip()
            )
        with compiling(self._name):
            return STAGES[stage](self._compilation)

    def export(self, path: str | os.PathLike[str], *others: Lowered, **options: Any) -> Any:
        """Compiles ahead of time, together with any `others`."""
        from gradloom._export.export import export  # it imports this module

        return export([self, *others], path, **options)


def compile_graph(
    graph: Graph, are_numbers: Sequence[bool], returns_tuple: bool = True, name: str = _UNNAMED
) -> NativeCall:
    with compiling(name):
        code = machine_code(graph, host_target())
    constants, messages = list(graph.constants.values()), code.messages
    return Executable(
        code.object_file,
        inputs=[Slot(t.shape, t.dtype.numpy, flag) for t, flag in zip(graph.inputs, are_numbers)],
        constants=[constants[place] for place in code.constants],
        outputs=[Slot(tensor.shape, tensor.dtype.numpy) for tensor in graph.outputs],
        arena_bytes=code.arena_bytes,
        scratch_bytes=code.scratch_bytes,
        returns_tuple=returns_tuple,
        on_failure=lambda check, value: Error(str(value).join(messages[check - 1])),
        name=name,
    ).call


def are_numbers(arguments: Sequence[Argument]) -> tuple[bool, ...]:
    if any(isinstance(argument, Spec) for argument in arguments):
        raise Error("a Spec has no values to compute with. Pass it to `lower`, or pass an array.")
    return tuple(not isinstance(argument, np.ndarray) for argument in arguments)


def run_graph(graph: Graph, arguments: Sequence[Argument], name: str = _UNNAMED) -> tuple[Any, ...]:
    return ready_to_run(graph, arguments, name)()


def ready_to_run(
    graph: Graph, arguments: Sequence[Argument], name: str
) -> Callable[[], tuple[Any, ...]]:
    """Compiles a graph that is traced anew for each call. Equal graphs share their machine code."""
    graph = prune(graph)
    arguments = [*arguments, *graph.constants.values()]
    graph = replace(graph, inputs=(*graph.inputs, *graph.constants), constants={})
    call = _shared_code(_Request(graph_fingerprint(graph), are_numbers(arguments), name, graph))
    return functools.partial(call, *arguments)


@dataclass(frozen=True)
class _Request:
    fingerprint: Hashable
    are_numbers: tuple[bool, ...]
    name: str
    graph: Graph = field(compare=False)


@functools.lru_cache(maxsize=256)
def _shared_code(request: _Request) -> NativeCall:
    return compile_graph(request.graph, request.are_numbers, name=request.name)
