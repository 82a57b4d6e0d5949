"""Turns a Python function into a graph. Ops, `jit`, transforms and adapters all come here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from gradloom._process.progress import compiling
from gradloom._process.stack import within_stack
from gradloom._tracing.trace import Input, Trace, Tracer, current_trace
from gradloom._values.trees import Structure, flatten, map_named, unflatten
from gradloom.compiler.ir.graph import Graph

Inputs = Iterable[tuple[str, Input]]


@dataclass(frozen=True)
class Traced:
    """The graph has an output for each traced leaf of the result."""

    graph: Graph
    trace: Trace
    returned: Any
    leaves: list[Any]
    structure: Structure

    @property
    def tracers(self) -> list[Tracer]:
        return [leaf for leaf in self.leaves if isinstance(leaf, Tracer)]

    def result(self, outputs: Sequence[Any]) -> Any:
        """With these for the traced leaves. Any others, such as a string, stay as they are."""
        remaining = iter(outputs)
        leaves = [next(remaining) if isinstance(leaf, Tracer) else leaf for leaf in self.leaves]
        return unflatten(self.structure, leaves)


def trace_within(outer: Trace | None, fn: Callable[..., Any], inputs: Inputs) -> Traced:
    """Calls `fn` on a tracer for each input. What it uses of outer traces becomes more inputs."""
    with Trace(outer).active() as trace:
        returned = fn(*[trace.input(name, like) for name, like in inputs])
        leaves, structure = flatten(returned)
        outputs = [trace.tensor("result", leaf) for leaf in leaves if isinstance(leaf, Tracer)]
    return Traced(trace.builder.finish(outputs), trace, returned, leaves, structure)


def trace_program(name: str, fn: Callable[..., Any], inputs: Inputs) -> Traced:
    """The outermost trace, all of whose results leave as arrays."""
    with within_stack(name), compiling(name):
        return trace_within(None, lambda *xs: as_outputs(fn(*xs)), inputs)


def as_outputs(result: Any) -> Any:
    return map_named(current_trace().output, result, "result")
