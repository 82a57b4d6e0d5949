"""A traced graph as a native call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gradloom._native.formulas import precondition_messages, slot_of, variables_of
from gradloom._native.machine_code import host_target, machine_code
from gradloom._native.size_advice import WrittenCall
from gradloom._native.transposed import orders_of, transposing, with_transposed_inputs
from gradloom._native.variants import Recompilations, Variants
from gradloom._process.compiling import compiling
from gradloom._values.arrays import Argument
from gradloom._values.spec import Spec
from gradloom._values.trees import Structure
from gradloom.compiler.ir.fingerprint import graph_fingerprint
from gradloom.compiler.ir.graph import Graph
from gradloom.compiler.passes.prune import prune
from gradloom.compiler.schedule.plans import Plans
from gradloom.dsl.diagnostics import Error
from gradloom.dsl.limits import within_resources
from gradloom.runtime.executable import load_entry
from gradloom.runtime.native_call import native_call
from gradloom.runtime.pool import Dispatcher, dispatcher

# Takes plain arrays and numbers. Returns None if they are not of the kinds it was compiled for.
NativeCall = Callable[..., Any]
Code = tuple[NativeCall, Structure]  # with the tree that its results fill


def no_code(*arguments: Any) -> None:
    """Declines every call, as compiled code does for arguments of another kind."""


NO_CODE: Code = no_code, None
_UNNAMED = "the function"
_shared_code = Variants[NativeCall]()  # by graph, for whatever is traced anew at each call


def compile_graph(
    graph: Graph,
    are_numbers: Sequence[bool],
    returns_tuple: bool = True,
    name: str = _UNNAMED,
    threads: Callable[[], Dispatcher] = dispatcher,
    names: Sequence[str] = (),
    plans: Plans | None = None,
) -> NativeCall:
    """Messages about varying sizes call the inputs by their `names`."""
    with within_resources(f"compile {name}"), compiling(name):
        code = machine_code(graph, host_target(), plans)
    return native_call(
        load_entry(code.objects, threads),
        name=name,
        variables=variables_of(graph.inputs),
        names=names or [tensor.name for tensor in graph.inputs],
        inputs=list(map(slot_of, graph.inputs, are_numbers)),
        constants=code.arrays([*graph.constants.values()]),
        outputs=[
            replace(slot_of(t), donor=graph.donors.get(k)) for k, t in enumerate(graph.outputs)
        ],
        messages=[*code.messages, *([message] for message in precondition_messages(graph))],
        arena_bytes=code.arena_bytes,
        scratch_bytes=code.scratch_bytes,
        returns_tuple=returns_tuple,
    )


def compile_for(
    graph: Graph, arguments: Sequence[Argument], name: str, returns_tuple: bool = True
) -> NativeCall:
    """For arguments of the same kinds, and in the same order in memory."""
    flags, orders = are_numbers(arguments), orders_of(arguments)
    call = compile_graph(with_transposed_inputs(graph, orders), flags, returns_tuple, name)
    return transposing(call, orders) if orders else call


def are_numbers(arguments: Sequence[Argument]) -> tuple[bool, ...]:
    if any(isinstance(argument, Spec) for argument in arguments):
        raise Error("a Spec has no values to compute with. Pass it to `lower`, or pass an array.")
    return tuple(not isinstance(argument, np.ndarray) for argument in arguments)


def constants_as_inputs(graph: Graph) -> Graph:
    return replace(graph, inputs=(*graph.inputs, *graph.constants), constants={})


def run_graph(graph: Graph, arguments: Sequence[Argument], name: str = _UNNAMED) -> tuple[Any, ...]:
    return ready_to_run(graph, arguments, name)()


def ready_to_run(
    graph: Graph,
    arguments: Sequence[Argument],
    name: str,
    recompilations: Recompilations | None = None,
    written: Callable[[], WrittenCall] | None = None,
) -> Callable[[], tuple[Any, ...]]:
    """Compiles a graph that is traced anew for each call. Equal graphs share their machine code.

    `written` describes the user's call, in case that is worth a warning.
    """
    graph = prune(graph)
    arguments = [*arguments, *graph.constants.values()]
    graph = constants_as_inputs(graph)
    key = graph_fingerprint(graph), are_numbers(arguments), name, *orders_of(arguments).items()
    if (call := _shared_code.get(key)) is None:
        _shared_code.add(key, call := compile_for(graph, arguments, name))
        if recompilations:
            recompilations.count(name, written() if written else None)
    return functools.partial(call, *arguments)
