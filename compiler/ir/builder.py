"""Collects the nodes of a graph while an op is elaborated or a function traced."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gradloom.compiler.ir.dtypes import BOOL, I64, DType, dtype_of
from gradloom.compiler.ir.expr import TRUE, Tensor, apply, convert, select
from gradloom.compiler.ir.graph import (
    NO_FAULT,
    Call,
    Check,
    Graph,
    Operation,
    Rule,
    Token,
    Tokens,
    compute,
    reshaped,
    zeros,
)
from gradloom.compiler.ir.index import Shape, Var, literal
from gradloom.compiler.ir.provenance import credited
from gradloom.compiler.ir.terms import Term
from gradloom.dsl.diagnostics import Span


class Mark(NamedTuple):
    """How many of each a builder had."""

    nodes: int
    checks: int


class GraphBuilder:
    def __init__(self) -> None:
        self.inputs: list[Tensor] = []
        self.constants: dict[Tensor, NDArray[Any]] = {}
        self.nodes: list[Operation] = []
        self.checks: list[Check] = []
        self.statements: frozenset[Span] = frozenset()  # those that a new stage does work for
        self.tokens: Tokens | None = None
        self.earlier_calls: dict[Hashable, object] = {}  # of ops, for the frontend to copy

    @property
    def token(self) -> Tensor:
        """What the next print is to follow. A graph that never asks for it has none."""
        if not self.tokens:
            first = Token("token", (), BOOL)
            self.nodes.append(compute(first, (), TRUE))
            self.tokens = Tokens(first, first)
        return self.tokens.last

    @token.setter
    def token(self, token: Tensor) -> None:
        assert self.tokens
        self.tokens = self.tokens._replace(last=token)

    def input(self, name: str, shape: Shape, dtype: DType) -> Tensor:
        self.inputs.append(Tensor(name, shape, dtype))
        return self.inputs[-1]

    def constant(self, name: str, array: NDArray[Any]) -> Tensor:
        tensor = Tensor(name, array.shape, dtype_of(array.dtype))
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
        span = credited(span, self.statements)
        self.nodes.append(compute(tensor, axes, body, reducer, over, span))
        return tensor

    def zeros_like(self, tensor: Tensor) -> Tensor:
        self.nodes.append(stage := zeros(replace(tensor, name="zeros")))
        return stage.tensor

    def check(
        self,
        fails: Term,
        culprit: Term,
        over: Sequence[Var],
        message: tuple[str, str],
        is_subscript: bool,
    ) -> None:
        """Has the program fail if `fails` holds anywhere, and report an integer `culprit`."""
        culprit = apply("max", convert(culprit, I64), literal(NO_FAULT + 1))
        body = select(fails, culprit, literal(NO_FAULT))
        self.checks.append(
            Check(self.compute("fault", (), body, "max", over), message, is_subscript)
        )

    def include(self, graph: Graph, arguments: Sequence[Tensor] = ()) -> list[Tensor]:
        """Adds a graph as it is, with its first inputs bound. Its other inputs are ours already."""
        if graph.tokens:
            *outputs, self.token = self.include(graph.threaded(self.token), arguments)
            return outputs
        self.nodes += [*map(reshaped, graph.inputs, arguments), *graph.operations]
        self.constants |= graph.constants
        self.checks += graph.checks
        return list(graph.outputs)

    def splice(self, graph: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
        """As `include`, for a graph that may be added again."""
        return self.include(graph.renamed(dict(zip(graph.inputs, arguments))))

    def call(
        self, graph: Graph, arguments: Sequence[Tensor], rule: Rule | None = None
    ) -> list[Tensor]:
        """As `splice`, but in one node."""
        if graph.tokens:
            *outputs, self.token = self.call(graph.threaded(self.token), arguments, rule)
            return outputs
        body = Graph((*graph.inputs, *graph.constants), graph.nodes, graph.roots)
        writes = tuple(map(replace, body.outputs))
        reads = (*arguments, *body.inputs[len(arguments) :])
        self.nodes += [Call(writes, reads, body, rule)] if writes else []
        self.constants |= graph.constants
        self.checks += graph.with_roots(dict(zip(body.outputs, writes))).checks
        return list(writes[: len(graph.outputs)])

    def mark(self) -> Mark:
        return Mark(len(self.nodes), len(self.checks))

    def cut(self, mark: Mark) -> tuple[tuple[Operation, ...], tuple[Check, ...]]:
        """Takes out what was added since the mark."""
        added = tuple(self.nodes[mark.nodes :]), tuple(self.checks[mark.checks :])
        del self.nodes[mark.nodes :], self.checks[mark.checks :]
        return added

    def finish(self, outputs: Sequence[Tensor]) -> Graph:
        """What the nodes read of an enclosing graph follows the inputs, which closes this one."""
        inputs, nodes, checks = tuple(self.inputs), tuple(self.nodes), tuple(self.checks)
        graph = Graph(inputs, nodes, tuple(outputs), self.constants, checks, tokens=self.tokens)
        return graph.closed()
