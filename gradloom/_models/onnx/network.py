"""An ONNX graph as plain data, and how it runs. Each value has a name of its own, in any branch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from gradloom._models.network import Network, Node, run_nodes
from gradloom._models.onnx.element_types import converted
from gradloom._models.onnx.table import lookup
from gradloom._models.shapes import Tensor, known
from gradloom._tracing.trace import Tracer


@dataclass(frozen=True)
class OnnxNode(Node):
    opset: int = 0
    types: tuple[str, ...] = ()  # of its outputs


@dataclass(frozen=True)
class Block:
    """The main graph, or a branch of an `If`."""

    nodes: Sequence[OnnxNode]
    results: Sequence[str]

    def run(self, values: dict[str, Tensor]) -> list[Tensor]:
        run_nodes(self.nodes, values, partial(_apply, values))
        return [values[name] for name in self.results]

    def all_nodes(self) -> Iterator[OnnxNode]:
        """Those of a branch come before their `If`."""
        for node in self.nodes:
            for branch in _branches(node):
                yield from branch.all_nodes()
            yield node


@dataclass
class OnnxNetwork(Network):
    main: Block

    def run(self, values: Mapping[str, Tensor]) -> list[Tensor]:
        return self.main.run(dict(values))


def _branches(node: Node) -> list[Block]:
    return [value for value in node.attributes.values() if isinstance(value, Block)]


def _apply(values: dict[str, Tensor], node: Node, inputs: list[Tensor | None]) -> list[Tensor]:
    assert isinstance(node, OnnxNode)
    if node.op == "If":
        branch: Block = node.attributes["then_branch" if known(inputs[0]).item() else "else_branch"]
        return branch.run(values)
    entry = lookup(node.op, node.opset)
    assert entry
    static = entry.places(entry.static)
    inputs = [
        x if x is None or k not in static else known(x).tolist() for k, x in enumerate(inputs)
    ]
    context = {"opset": node.opset, "outputs": len(node.outputs), "result_type": node.types[0]}
    keywords: dict[str, Any] = {k: v for k, v in context.items() if k in entry.parameters}
    results = entry.function(*inputs, **node.attributes, **keywords)
    results = results if isinstance(results, list | tuple) else [results]
    return [_in_type(y, t) if name else y for name, y, t in zip(node.outputs, results, node.types)]


def _in_type(y: Tensor, dtype: str) -> Tensor:
    """What is computed from weights that the caller gave in f64 stays in f64."""
    is_widened = isinstance(y, Tracer) and (y.dtype.name, dtype) == ("float64", "float32")
    return y if is_widened else converted(y, dtype)


def static_reads(node: Node, is_needed: bool) -> Iterable[str]:
    """The values that it needs while tracing, which are more if its own result is needed."""
    assert isinstance(node, OnnxNode)
    if node.op == "If":
        results = [name for branch in _branches(node) for name in branch.results]
        return [*node.inputs, *(results if is_needed else [])]
    if not (entry := lookup(node.op, node.opset)):
        return []
    if is_needed:
        unread = entry.places(entry.shape_only)
        return [name for k, name in enumerate(node.inputs) if k not in unread]
    return [name for k, name in enumerate(node.inputs) if k in entry.places(entry.static)]
