"""A function at fixed shapes, and its derivatives, in the flat form that frameworks want.

    program:   x, w -> y
    backward:  (those of x, w and y that it reads), y.grad -> x.grad

A backward program is a program like any other, which gives derivatives of every order. That is why
it reads only inputs and outputs, and computes intermediates again: a framework knows how to
differentiate those, and could not differentiate a saved intermediate without the inputs anyway.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from gradloom._native.calls import NativeCall
from gradloom._native.machine_code import MachineCode, host_target, machine_code
from gradloom._process.progress import compiling
from gradloom.compiler.autodiff.reverse import pullback
from gradloom.compiler.ir.graph import Graph, zeros
from gradloom.compiler.ir.traversal import needed_by
from gradloom.compiler.passes.prune import prune
from gradloom.dsl.lazy import lazy

Places = tuple[int, ...]


class FlatFunction:
    """Arrays in, a tuple of arrays out. Its graph still has the gradient rules."""

    def __init__(self, name: str, graph: Graph) -> None:
        self.name, self.graph = name, graph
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

    def __init__(self, program: FlatFunction, wanted: Places) -> None:
        self.program, self.wanted = program, wanted
        graph = program.graph
        # An output is read from the forward pass, so whatever computes it here writes elsewhere.
        unread = {tensor: replace(tensor) for tensor in graph.outputs}
        self._nodes = tuple(node.writing(unread) for node in graph.operations)
        whole = self._pull_back(program.float_outputs)
        needed = needed_by(whole.nodes, whole.roots).keys() - graph.constants.keys()
        values = (*graph.inputs, *graph.outputs)
        self.kept = tuple(k for k, t in enumerate(values) if t in needed and values.index(t) == k)
        self._kept_tensors = tuple(values[place] for place in self.kept)
        self._backward = {program.float_outputs: self._reading_kept("grad", whole)}

    def backward(self, seeded: Places) -> FlatFunction:
        """From the kept values and the cotangents of these outputs, to the wanted gradients."""
        if seeded not in self._backward:
            self._backward.setdefault(seeded, self._reading_kept("grad", self._pull_back(seeded)))
        return self._backward[seeded]

    @lazy
    def pushforward(self) -> FlatFunction:
        """From the kept values and the tangents of the wanted inputs, to the float outputs'.

        The backward program is linear in its cotangents, and this is its transpose.
        """
        backward = self.backward(self.program.float_outputs).graph
        cotangents = backward.inputs[len(self.kept) :]
        graph = pullback(backward, cotangents, backward.outputs)
        nodes = (*map(zeros, cotangents), *backward.nodes, *graph.nodes)
        inputs = graph.inputs[: len(self.wanted)]
        return self._reading_kept("jvp", replace(graph, inputs=inputs, nodes=nodes))

    def _pull_back(self, seeded: Places) -> Graph:
        forward = self.program.graph
        sources = [forward.inputs[place] for place in self.wanted]
        with compiling(f"grad({self.program.name})"):
            graph = pullback(forward, sources, [forward.outputs[place] for place in seeded])
        return replace(graph, inputs=graph.inputs[: len(seeded)], nodes=self._nodes + graph.nodes)

    def _reading_kept(self, transform: str, graph: Graph) -> FlatFunction:
        constants = self.program.graph.constants
        graph = replace(graph, inputs=self._kept_tensors + graph.inputs, constants=constants)
        return FlatFunction(f"{transform}({self.program.name})", graph)

    def __repr__(self) -> str:
        return f"jvp({self.program.name})"
