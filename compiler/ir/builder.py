"""Collects the nodes of a graph while an op is elaborated or a function traced."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from gradloom.compiler.ir.dtypes import DTYPE_NAMES, I64, DType
from gradloom.compiler.ir.expr import Tensor, apply, const, convert, select
from gradloom.compiler.ir.graph import ALL_IS_WELL, Check, Graph, Node, axes_for, compute
from gradloom.compiler.ir.index import Var, literal
from gradloom.compiler.ir.terms import Term
from gradloom.dsl.diagnostics import Span


class GraphBuilder:
    def __init__(self) -> None:
        self.inputs: list[Tensor] = []
        self.constants: dict[Tensor, NDArray[Any]] = {}
        self.nodes: list[Node] = []
        self.checks: list[Check] = []
        # Computed in full inside a conditional, though only some of their elements may matter.
        self.partly_taken: set[Tensor] = set()

    def input(self, name: str, shape: tuple[int, ...], dtype: DType) -> Tensor:
        self.inputs.append(Tensor(name, shape, dtype))
        return self.inputs[-1]

    def constant(self, name: str, array: NDArray[Any]) -> Tensor:
        tensor = Tensor(name, array.shape, DTYPE_NAMES[array.dtype.name])
        self.constants[tensor] = array
        return tensor

    def compute(
        self,
        name: str,
        axes: Sequence[Var],
        body: Term,
        reducer: str | None = None,
        over: Sequence[Var] = (),
        span: Span | None = None,
    ) -> Tensor:
        tensor = Tensor(name, tuple(var.extent for var in axes), body.dtype)
        self.nodes.append(compute(tensor, axes, body, reducer, over, span))
        return tensor

    def zeros_like(self, tensor: Tensor) -> Tensor:
        return self.compute("zeros", axes_for(tensor.shape), const(0, tensor.dtype))

    def check(
        self,
        fails: Term,
        culprit: Term,
        over: Sequence[Var],
        message: tuple[str, str],
        is_subscript: bool,
    ) -> None:
        """Has the program fail if `fails` holds anywhere, and report an integer `culprit`."""
        culprit = apply("max", convert(culprit, I64), literal(ALL_IS_WELL + 1))
        body = select(fails, culprit, literal(ALL_IS_WELL))
        self.checks.append(
            Check(self.compute("fault", (), body, "max", over), message, is_subscript)
        )

    def splice(self, graph: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Adds a copy of a graph of stages, and returns its outputs."""
        own = {stage.tensor: replace(stage.tensor) for stage in graph.stages}
        own |= dict(zip(graph.inputs, arguments, strict=True))
        self.nodes += [replace(s.reading(own), tensor=own[s.tensor]) for s in graph.stages]
        renamed = graph.with_roots(own)
        self.constants |= graph.constants
        self.checks += renamed.checks
        return list(renamed.outputs)

    def mark(self) -> tuple[int, int]:
        return len(self.nodes), len(self.checks)

    def rewind(self, mark: tuple[int, int]) -> None:
        del self.nodes[mark[0] :], self.checks[mark[1] :]

    def finish(self, outputs: Sequence[Tensor]) -> Graph:
        return Graph(
            tuple(self.inputs),
            tuple(self.nodes),
            tuple(outputs),
            self.constants,
            tuple(self.checks),
        )
