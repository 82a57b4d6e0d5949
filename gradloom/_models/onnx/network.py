"""An ONNX graph as plain data, and how it runs. Each value has a name of its own, in any block."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from gradloom._models.network import Network, Node, needed_while_tracing, run_nodes
from gradloom._models.onnx.element_types import converted
from gradloom._models.onnx.table import lookup
from gradloom._models.shapes import Tensor, constant_value
from gradloom._tracing.tracer import Tracer


@dataclass(frozen=True)
class OnnxNode(Node):
    opset: int = 0
    types: tuple[str, ...] = ()  # of its outputs


@dataclass(frozen=True)
class Block:
    """The main graph, a branch or the body of a loop."""

    parameters: Sequence[str]
    nodes: Sequence[OnnxNode]
    results: Sequence[str]

    def all_nodes(self) -> Iterator[OnnxNode]:
        """Those of a block come before the node that has it."""
        for node in self.nodes:
            for block in _blocks(node).values():
                yield from block.all_nodes()
            yield node

    @cached_property
    def static_parameters(self) -> list[int]:
        """The places of those whose values decide a shape."""
        needed = needed_while_tracing(list(self.all_nodes()), static_reads)
        return [place for place, name in enumerate(self.parameters) if name in needed]


@dataclass(frozen=True)
class Body:
    """A block, as a function of its parameters that also sees the values around it."""

    block: Block
    values: dict[str, Tensor]
    types: Sequence[str] = ()  # of the outputs of its node

    def __call__(self, *arguments: Tensor) -> list[Tensor]:
        self.values.update(zip(self.block.parameters, arguments, strict=True))
        run_nodes(self.block.nodes, self.values, partial(_apply, self.values))
        return [self.values[name] for name in self.block.results]

    def in_own_types(self) -> list[Tensor]:
        """A branch's results, of which none is left in f64 for the sake of a weight."""
        return list(map(converted, self(), self.types))

    def result_from(self, place: int, arguments: Mapping[int, Tensor]) -> Tensor | None:
        """One result, provided that it needs no other arguments than these, by place."""
        block, nodes = self.block, list[OnnxNode]()
        needed = {block.results[place]}
        for node in reversed(block.nodes):
            if not needed.isdisjoint(node.outputs):
                if _blocks(node):
                    return None
                nodes.insert(0, node)
                needed.update(node.inputs)
        given = [block.parameters[k] for k in arguments]
        if not needed.intersection(block.parameters).issubset(given):
            return None
        part = Block(given, nodes, [block.results[place]])
        return Body(part, self.values)(*arguments.values())[0]


@dataclass
class OnnxNetwork(Network):
    main: Block

    def run(self, values: Mapping[str, Tensor]) -> list[Tensor]:
        return Body(self.main, dict(values))()


def _blocks(node: Node) -> dict[str, Block]:
    return {name: value for name, value in node.attributes.items() if isinstance(value, Block)}


def _apply(values: dict[str, Tensor], node: Node, inputs: list[Tensor | None]) -> list[Tensor]:
    assert isinstance(node, OnnxNode)
    entry = lookup(node.op, node.opset)
    assert entry
    static = entry.places(entry.static)
    inputs = [
        x if x is None or k not in static else constant_value(x).tolist()
        for k, x in enumerate(inputs)
    ]
    context = {"opset": node.opset, "outputs": len(node.outputs), "result_type": node.types[0]}
    keywords: dict[str, Any] = {k: v for k, v in context.items() if k in entry.parameters}
    bodies = {name: Body(block, values, node.types) for name, block in _blocks(node).items()}
    results = entry.function(*inputs, **{**node.attributes, **bodies}, **keywords)
    results = results if isinstance(results, list | tuple) else [results]
    return [_in_type(y, t) if name else y for name, y, t in zip(node.outputs, results, node.types)]


def _in_type(y: Tensor, dtype: str) -> Tensor:
    """What is computed from weights that the caller gave in f64 stays in f64."""
    is_widened = isinstance(y, Tracer) and (y.dtype.name, dtype) == ("float64", "float32")
    return y if is_widened else converted(y, dtype)


def static_reads(node: Node, is_needed: bool) -> Iterable[str]:
    """The values that it needs while tracing, which are more if its own result is needed."""
    assert isinstance(node, OnnxNode)
    if is_needed and (blocks := _blocks(node).values()):
        return [*node.inputs, *(name for block in blocks for name in block.results)]
    if node.op == "Loop":
        return _static_loop_reads(node, node.attributes["body"])
    if not (entry := lookup(node.op, node.opset)):
        return []
    if is_needed:
        unread = entry.places(entry.shape_only)
        return [name for k, name in enumerate(node.inputs) if k not in unread]
    return [name for k, name in enumerate(node.inputs) if k in entry.places(entry.static)]


def _static_loop_reads(loop: Node, body: Block) -> Iterator[str]:
    """Its count may be a size of its outputs, and a carry may decide a shape in its body."""
    if body.static_parameters or len(body.results) >= len(body.parameters):
        yield from loop.inputs[:1]
    for place in filter(None, body.static_parameters):
        yield from (*loop.inputs[place : place + 1], body.results[place - 1])


def switches(main: Block, inputs: Collection[str], candidates: set[str]) -> set[str]:
    """Those candidates that decide a condition, with no other of the inputs."""
    sources, found = {name: {name} for name in inputs}, set[str]()
    nodes = list(main.all_nodes())
    sources |= {name: {name} for n in nodes for b in _blocks(n).values() for name in b.parameters}
    for node in nodes:
        reads = (sources.get(name, ()) for name in static_reads(node, is_needed=True))
        sources |= dict.fromkeys(filter(None, node.outputs), set[str]().union(*reads))
        for condition in {"If": node.inputs, "Loop": node.inputs[1:2]}.get(node.op, ()):
            if (deciding := sources.get(condition, set())) <= candidates:
                found |= deciding
    return found
