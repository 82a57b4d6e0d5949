"""A call inside a trace, and its gradients."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from gradloom._tracing.parameters import (
    Function,
    parameter_names,
    static_positions,
)
from gradloom._tracing.trace import Trace, Tracer
from gradloom._values.arrays import Argument, as_argument, is_float
from gradloom._values.trees import flatten, leaf_names, unflatten
from gradloom.compiler.autodiff.reverse import differentiate
from gradloom.compiler.frontend.values import Array, as_array
from gradloom.compiler.ir.expr import Tensor
from gradloom.dsl.diagnostics import Error


class Arguments:
    """The arguments of a function, and those of their leaves that it is differentiated by."""

    def __init__(self, fn: Function, args: Sequence[Any], positions: Collection[int]) -> None:
        static = {k + len(args) if k < 0 else k for k in static_positions(fn)}
        self.args, self.structures = list(args), {}
        self.leaves: list[Any] = []
        self.chosen: dict[int, str] = {}  # the names of the float leaves, by their place
        for position, name in enumerate(parameter_names(fn, len(args))[: len(args)]):
            if position in positions and position not in static:
                leaves, self.structures[position] = flatten(args[position])
                for leaf, label in zip(leaves, leaf_names(self.structures[position], name)):
                    if is_float(leaf):
                        self.chosen[len(self.leaves)] = label
                    self.leaves.append(leaf)

    @property
    def values(self) -> list[Any]:
        return [self.leaves[place] for place in self.chosen]

    def with_values(self, values: Sequence[Any]) -> list[Any]:
        return self._rebuilt(values, self.leaves, self.args)

    def gradients(self, values: Sequence[Any]) -> list[Any]:
        return self._rebuilt(values, [None] * len(self.leaves), [None] * len(self.args))

    def _rebuilt(self, values: Sequence[Any], leaves: list[Any], args: list[Any]) -> list[Any]:
        new = dict(zip(self.chosen, values, strict=True))
        remaining = (new.get(place, leaf) for place, leaf in enumerate(leaves))
        return [
            unflatten(self.structures[position], remaining) if position in self.structures else arg
            for position, arg in enumerate(args)
        ]

    def as_inputs(self, trace: Trace) -> list[Argument]:
        """Turns the chosen leaves into inputs of a new trace. Returns what to feed them."""
        feed = list(map(as_argument, self.chosen.values(), self.values))
        for (place, name), argument in zip(self.chosen.items(), feed):
            self.leaves[place] = trace.input(name, argument)
        return feed


class Recording:
    """A call of a function inside a trace, which can be differentiated any number of times."""

    def __init__(self, trace: Trace, fn: Function, arguments: Arguments) -> None:
        self.trace, builder = trace, trace.builder
        # Copies keep an argument apart from the same array in another argument, or in a closure.
        self.sources = [
            as_array(trace.value(name, leaf)).copy(builder, name)
            for name, leaf in zip(arguments.chosen.values(), arguments.values)
        ]
        start = len(builder.nodes)
        self.result = fn(*arguments.with_values([trace.tracer(source) for source in self.sources]))
        self.nodes = builder.nodes[start:]

    def pull(self, seeds: Sequence[tuple[Any, Any]]) -> list[Tracer]:
        """Takes pairs of an output and its cotangent."""
        trace, pairs = self.trace, []
        trace.require_active()
        for output, cotangent in seeds:
            if is_float(output) and cotangent is not None:
                tensor = as_array(trace.value("result", output)).store(trace.builder, "t").stored
                pairs.append((tensor, traced_cotangent(trace, tensor, cotangent)))
        sources = [source.stored for source in self.sources]
        gradients = differentiate(trace.builder, self.nodes, sources, pairs)
        return [trace.tracer(Array.of(g, s.is_weak)) for g, s in zip(gradients, self.sources)]


def traced_cotangent(trace: Trace, output: Tensor, cotangent: Any) -> Tensor:
    array = as_array(trace.value("cotangent", cotangent))
    check_cotangent(output.shape, array.shape)
    return array.to(output.dtype).store(trace.builder, f"{output.name}.grad").stored


def check_cotangent(expected: tuple[int, ...], actual: tuple[int, ...]) -> None:
    if expected != actual:
        shapes = f"{list(expected)}, but has the shape {list(actual)}"
        raise Error(f"a cotangent must have the shape of its output, {shapes}")
