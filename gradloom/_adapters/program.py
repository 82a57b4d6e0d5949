"""A function at fixed shapes, and its derivatives, in the flat form that frameworks want.

    program:   x, w -> y
    backward:  (those of x, w and y that it reads), y.grad -> x.grad

A backward program is a program like any other, which gives derivatives of every order. That is why
it reads only inputs and outputs, and computes intermediates again: a framework knows how to
differentiate those, and could not differentiate a saved intermediate without the inputs anyway.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from gradloom._native.calls import NativeCall
from gradloom._native.machine_code import MachineCode, host_target, machine_code
from gradloom._process.progress import compiling
from gradloom.compiler.autodiff.reverse import differentiate
from gradloom.compiler.ir.builder import GraphBuilder
from gradloom.compiler.ir.expr import Tensor, const
from gradloom.compiler.ir.graph import Custom, Graph, Stage, axes_for, compute
from gradloom.compiler.ir.traversal import reachable
from gradloom.compiler.passes.prune import prune
from gradloom.dsl.lazy import lazy

Places = tuple[int, ...]

# Gradient rules write to the builder that traced their op, so derivatives take turns.
_building = threading.RLock()
os.register_at_fork(
    before=_building.acquire, after_in_parent=_building.release, after_in_child=_building.release
)


class Program:
    """Arrays in, a tuple of arrays out. Its graph still has the gradient rules."""

    def __init__(self, name: str, builder: GraphBuilder, graph: Graph) -> None:
        self.name, self.builder, self.graph = name, builder, graph
        self.float_outputs = tuple(k for k, t in enumerate(graph.outputs) if t.dtype.is_float)
        self.native: NativeCall | None = None  # set by an adapter that calls it from Python
        self._derivatives: dict[Places, Derivative] = {}

    def machine_code(self) -> tuple[MachineCode, list[NDArray[Any]]]:
        """With the constants that it takes after the inputs."""
        graph = prune(self.graph)
        with compiling(self.name):
            code = machine_code(graph, host_target())
        constants = list(graph.constants.values())
        return code, [constants[place] for place in code.constants]

    def derivative(self, wanted: Places) -> Derivative:
        """By the inputs at these places."""
        if wanted not in self._derivatives:
            self._derivatives.setdefault(wanted, Derivative(self, wanted))
        return self._derivatives[wanted]

    def __repr__(self) -> str:
        return self.name


class Derivative:
    """`kept` are the places, among the inputs and then the outputs, of the values that it reads."""

    def __init__(self, program: Program, wanted: Places) -> None:
        self.program, self.wanted = program, wanted
        graph = program.graph
        # An output is read from the forward pass, so the node that computes it is left out.
        outputs = set(graph.outputs)
        self._nodes = tuple(node for node in graph.nodes if not outputs.issuperset(node.writes))
        computed = {tensor for node in self._nodes for tensor in node.writes}

        whole = self._pull_back(program.float_outputs)
        needed = _dependencies(whole).keys() - computed - graph.constants.keys()
        values = (*graph.inputs, *graph.outputs)
        self.kept = tuple(k for k, t in enumerate(values) if t in needed and values.index(t) == k)
        self._kept_tensors = tuple(values[place] for place in self.kept)
        self._backward = {program.float_outputs: self._reading_kept("grad", whole)}

    def backward(self, seeded: Places) -> Program:
        """From the kept values and the cotangents of these outputs, to the wanted gradients."""
        if seeded not in self._backward:
            self._backward.setdefault(seeded, self._reading_kept("grad", self._pull_back(seeded)))
        return self._backward[seeded]

    @lazy
    def pushforward(self) -> Program:
        """From the kept values and the tangents of the wanted inputs, to the float outputs'.

        The backward program is linear in its cotangents, and this is its transpose.
        """
        builder, backward = self.program.builder, self.backward(self.program.float_outputs).graph
        cotangents = backward.inputs[len(self.kept) :]
        graph = _gradients(builder, backward, cotangents, backward.outputs)
        zeros = tuple(_zeros(tensor) for tensor in cotangents)
        return self._reading_kept("jvp", graph.with_nodes(zeros + backward.nodes + graph.nodes))

    def _pull_back(self, seeded: Places) -> Graph:
        forward = self.program.graph
        sources = [forward.inputs[place] for place in self.wanted]
        outputs = [forward.outputs[place] for place in seeded]
        with compiling(f"grad({self.program.name})"):
            graph = _gradients(self.program.builder, forward, sources, outputs)
        return graph.with_nodes(self._nodes + graph.nodes)

    def _reading_kept(self, transform: str, graph: Graph) -> Program:
        graph = replace(graph, inputs=self._kept_tensors + graph.inputs)
        return Program(f"{transform}({self.program.name})", self.program.builder, graph)

    def __repr__(self) -> str:
        return f"jvp({self.program.name})"


def _gradients(
    builder: GraphBuilder, graph: Graph, sources: Sequence[Tensor], outputs: Sequence[Tensor]
) -> Graph:
    """The new nodes alone, from a cotangent for each output to a gradient for each source."""
    cotangents = tuple(Tensor(f"{t.name}.grad", t.shape, t.dtype) for t in outputs)
    with _building:
        nodes, checks = builder.mark()
        gradients = differentiate(builder, graph.nodes, sources, list(zip(outputs, cotangents)))
        new_nodes, new_checks = tuple(builder.nodes[nodes:]), tuple(builder.checks[checks:])
        return Graph(cotangents, new_nodes, tuple(gradients), dict(builder.constants), new_checks)


def _dependencies(graph: Graph) -> dict[Tensor, None]:
    """What its results need, and what their derivatives may need in turn."""
    reads = {
        tensor: node.reads + node.inputs if isinstance(node, Custom) else node.reads
        for node in graph.nodes
        for tensor in node.writes
    }
    return reachable(graph.roots, lambda tensor: reads.get(tensor, ()))


def _zeros(tensor: Tensor) -> Stage:
    return compute(tensor, axes_for(tensor.shape), const(0, tensor.dtype))
