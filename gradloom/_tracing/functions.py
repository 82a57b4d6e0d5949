"""Turns a Python function into a graph. Ops, `jit`, transforms and adapters all come here."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gradloom._process.compiling import compiling
from gradloom._process.stack import within_stack
from gradloom._tracing.refusals import HELD_AS_OBJECTS, NoValue
from gradloom._tracing.trace import Input, Trace, current_trace
from gradloom._tracing.tracer import Tracer, holds_tracers
from gradloom._values.spec import Spec
from gradloom._values.trees import Structure, flatten, map_named, unflatten
from gradloom.compiler.frontend.requirements import collecting
from gradloom.compiler.ir.dim_equations import dim_equations
from gradloom.compiler.ir.graph import Graph
from gradloom.compiler.ir.index import Dim, Shape
from gradloom.compiler.ir.sizes import dims_in
from gradloom.dsl.diagnostics import Error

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
        try:
            returned = fn(*[trace.input(name, like) for name, like in inputs])
        except ValueError as error:  # how NumPy reports that `array[i] = x` got no number
            if isinstance(error.__cause__, NoValue):
                raise error.__cause__.with_traceback(error.__traceback__) from None
            raise
        except TypeError as error:
            if re.search(r"loop of ufunc|dtype\('O'\)", str(error)):
                error.add_note(HELD_AS_OBJECTS)
            raise
        leaves, structure = flatten(returned)
        if any(map(holds_tracers, leaves)):
            leaves = [trace.run_time_value("result", x) if holds_tracers(x) else x for x in leaves]
            returned = unflatten(structure, leaves)
        outputs = [trace.tensor("result", leaf) for leaf in leaves if isinstance(leaf, Tracer)]
    return Traced(trace.builder.finish(outputs), trace, returned, leaves, structure)


def trace_program(name: str, fn: Callable[..., Any], inputs: Inputs) -> Traced:
    """The outermost trace, all of whose results leave as arrays."""
    inputs = list(inputs)
    dims = _dims_of([like._sizes for _, like in inputs if isinstance(like, Spec)])
    with within_stack(name), compiling(name), collecting(dims) as requirements:
        traced = trace_within(None, lambda *xs: as_outputs(fn(*xs)), inputs)
    return replace(traced, graph=replace(traced.graph, requirements=requirements))


def _dims_of(shapes: Sequence[Shape]) -> list[Dim]:
    """Each must follow from the shapes of a call."""
    found, named = [equation.dim for equation in dim_equations(shapes)], dict[str, Dim]()
    for dim in dims_in(size for shape in shapes for size in shape):
        if named.setdefault(dim.name, dim) is not dim:
            raise Error(
                f"two Dims are called `{dim.name}`, but their bounds or typical sizes differ"
            )
        if dim not in found:
            raise Error(
                f"the shapes of the arguments would not tell what `{dim.name}` is\n"
                f"One axis must be `{dim.name}`, or that times one size plus another."
            )
    return found


def as_outputs(result: Any) -> Any:
    return map_named(current_trace().output, result, "result")
