"""A function at fixed shapes, and its transforms, in the flat form that frameworks want.

    function:     x, w -> y
    pullback:     (those of x, w and y that it reads), y.grad -> x.grad
    pushforward:  (those of x, w and y that it reads), x.tangent -> y.tangent
    batched:      x[b], w -> y[b]

Each is a flat function again, so they compose in any order. That is why a derivative reads only
inputs and outputs, and computes intermediates again: a framework knows how to differentiate those,
and could not differentiate a saved intermediate without the inputs anyway.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from gradloom._native.calls import NativeCall
from gradloom._native.machine_code import MachineCode, host_target, machine_code
from gradloom._process.compiling import compiling
from gradloom.compiler.autodiff.forward import pushforward
from gradloom.compiler.autodiff.reverse import pullback
from gradloom.compiler.frontend.values import check_size
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.graph import Graph
from gradloom.compiler.ir.traversal import needed_by
from gradloom.compiler.passes.batching import batch
from gradloom.compiler.passes.prune import prune

Positions = tuple[int, ...]
Mode = Callable[[Graph, Sequence[Tensor], Sequence[Tensor]], Graph]


class FlatFunction:
    """Arrays in, a tuple of arrays out. Its graph still has the gradient rules."""

    def __init__(self, name: str, graph: Graph) -> None:
        self.name, self.graph = name, graph
        self.float_outputs = tuple(k for k, t in enumerate(graph.outputs) if t.dtype.is_float)
        self.native: NativeCall | None = None  # set by an adapter that calls it from Python
        self.pullback = functools.cache(self._pullback)
        self.pushforward = functools.cache(self._pushforward)
        self.batched = functools.cache(self._batched)

    def machine_code(self) -> tuple[MachineCode, list[NDArray[Any]]]:
        """With the constants that it takes after the inputs."""
        graph = prune(self.graph)
        with compiling(self.name):
            code = machine_code(graph, host_target())
        return code, code.arrays([*graph.constants.values()])

    def _pullback(self, sources: Positions, seeded: Positions) -> FlatDerivative:
        """From the cotangents of the `seeded` outputs, to the gradients of these inputs."""
        return self._derivative(f"grad({self.name})", pullback, sources, seeded)

    def _pushforward(self, sources: Positions) -> FlatDerivative:
        """From the tangents of these inputs, to those of the float outputs."""
        return self._derivative(f"jvp({self.name})", pushforward, sources, self.float_outputs)

    def _derivative(
        self, name: str, mode: Mode, sources: Positions, results: Positions
    ) -> FlatDerivative:
        graph = self.graph
        with compiling(name):
            linear = mode(
                graph, [graph.inputs[k] for k in sources], [graph.outputs[k] for k in results]
            )
        # An output is given, so whatever computes it here writes elsewhere.
        elsewhere = {tensor: replace(tensor) for tensor in graph.outputs}
        nodes = tuple(node.writing(elsewhere) for node in graph.operations)
        values = (*graph.inputs, *graph.outputs)
        whole = replace(graph, inputs=values, nodes=nodes).then(linear)

        needed = needed_by(whole.nodes, whole.roots).keys() - whole.constants.keys()
        kept = {tensor: values.index(tensor) for tensor in values if tensor in needed}
        inputs = (*kept, *whole.inputs[len(values) :])
        nodes = tuple(node for node in whole.operations if not needed.isdisjoint(node.writes))
        return FlatDerivative(
            name, replace(whole, inputs=inputs, nodes=nodes), tuple(kept.values())
        )

    def _batched(self, mapped: Positions, size: int) -> BatchedFunction:
        """With a new leading axis on these inputs."""
        name, inputs = f"vmap({self.name})", [self.graph.inputs[place] for place in mapped]
        with compiling(name):
            graph = batch(self.graph, inputs, size)
        for node in graph.nodes:
            check_size(node.writes[0].shape)
        pairs = zip(graph.outputs, self.graph.outputs)
        return BatchedFunction(name, graph, tuple(None if new is old else 0 for new, old in pairs))

    def __repr__(self) -> str:
        return self.name


class FlatDerivative(FlatFunction):
    """It first takes the values at the places `kept`, among its function's inputs and outputs."""

    def __init__(self, name: str, graph: Graph, kept: Positions) -> None:
        super().__init__(name, graph)
        self.kept = kept


class BatchedFunction(FlatFunction):
    """`out_axes` has 0 for an output with the new axis, and None for one that all items share."""

    def __init__(self, name: str, graph: Graph, out_axes: tuple[int | None, ...]) -> None:
        super().__init__(name, graph)
        self.out_axes = out_axes
