"""Graph models: a TensorFlow GraphDef, written as JSON."""

from __future__ import annotations

from base64 import b64decode
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

from gradloom._models.network import Network, Node, Port, needed_while_tracing, run_nodes
from gradloom._models.shapes import Tensor
from gradloom._models.tfjs import graph_arithmetic, graph_arrays, graph_networks  # noqa: F401
from gradloom._models.tfjs.fields import field, require_distinct
from gradloom._models.tfjs.graph_table import DTYPES, OPS
from gradloom._models.tfjs.weights import Weights
from gradloom._values.quoting import quoted
from gradloom.dsl.diagnostics import Error

_MOST_OUTPUTS = 1 << 14  # of one node
_READS_ONLY_A_SHAPE = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")


@dataclass
class GraphModel(Network):
    nodes: list[Node]
    feeds: dict[str, str]  # by input, the value that it gives
    fetches: list[str]  # the value of each output

    def run(self, values: Mapping[str, Tensor]) -> list[Tensor]:
        values = {self.feeds.get(name, name): x for name, x in values.items()}
        run_nodes(self.nodes, values, OPS.apply)
        return [values[name] for name in self.fetches]


def read_graph(model: dict[str, Any], weights: Weights) -> GraphModel:
    listed = field(model["modelTopology"], "node", list)
    require_distinct("nodes", (field(node, "name", str) for node in listed))
    by_name = {node["name"]: _node(node) for node in listed}
    signature = field(model, "signature", dict, {}) or field(
        field(model, "userDefinedMetadata", dict, {}), "signature", dict, {}
    )
    feeds = _feeds(signature, by_name)
    fetches = _declared(signature, "outputs") or _unread(listed)
    if not fetches:
        raise Error("it has no outputs")

    used = _used_by(fetches.values(), by_name, fed=set(feeds.values()))
    missing: dict[str, Node] = {}
    for node in used:
        if lack := OPS.lacks(node):
            missing.setdefault(lack, node)
    # A loop is a cycle of ops that we lack, and those are what to report.
    nodes = [] if missing else _in_order([node for node in used if node.op != "Const"])
    constants = [node for node in used if node.op == "Const" and not OPS.lacks(node)]
    weights = {node.name: _weight(node, weights) for node in constants}
    require_distinct("inputs and weights", [*feeds, *weights])

    static = needed_while_tracing(nodes, _static_reads)
    trainable = (name for name, w in weights.items() if w.dtype.kind == "f" and w.ndim)
    return GraphModel(
        inputs=[_input(name, by_name[value], signature) for name, value in feeds.items()],
        outputs=[_port(name, _description(signature, "outputs", name)) for name in fetches],
        weights=weights,
        params=[name for name in trainable if name not in static],
        static_inputs={name for name, value in feeds.items() if value in static},
        missing=missing,
        nodes=nodes,
        feeds=feeds,
        fetches=list(fetches.values()),
    )


def _node(node: dict[str, Any]) -> Node:
    """A `^name` among its inputs only orders side effects, and we have none."""
    inputs = [_value(name) for name in field(node, "input", list, []) if not name.startswith("^")]
    attributes = {key: _attribute(value) for key, value in field(node, "attr", dict, {}).items()}
    return Node(node["name"], field(node, "op", str), tuple(inputs), (), attributes)


def _value(reference: str) -> str:
    """A node's first output has the node's name, and the next is `name:1`."""
    return reference.removesuffix(":0")


def _source(value: str) -> tuple[str, int]:
    name, _, output = value.rpartition(":")
    return (name, int(output)) if name and output.isdecimal() else (value, 0)


def _attribute(tagged: dict[str, Any]) -> Any:
    for tag, value in tagged.items():
        if tag == "list":
            return [_attribute({kind: item}) for kind, items in value.items() for item in items]
        if tag == "s":
            return (bytes(value) if isinstance(value, list) else b64decode(value)).decode("latin-1")
        return {"i": int, "f": float}[tag](value) if tag in ("i", "f") else value
    return None


def _declared(signature: dict[str, Any], side: str) -> dict[str, str]:
    ports = field(signature, side, dict, {})
    require_distinct(side, map(_value, ports))
    return {_value(key): _value(field(port, "name", str, key)) for key, port in ports.items()}


def _description(signature: dict[str, Any], side: str, name: str) -> dict[str, Any]:
    ports = field(signature, side, dict, {})
    return field(ports, name, dict, {}) or field(ports, f"{name}:0", dict, {})


def _feeds(signature: dict[str, Any], nodes: Mapping[str, Node]) -> dict[str, str]:
    declared = _declared(signature, "inputs")
    for name, value in declared.items():
        if value not in nodes:
            raise Error(f"the input {quoted(name)} is {quoted(value)}, but there is no such node")
    # The converter freezes some inputs and leaves them in the signature.
    feeds = {name: value for name, value in declared.items() if nodes[value].op != "Const"}
    return feeds or {name: name for name, node in nodes.items() if node.op == "Placeholder"}


def _unread(listed: list[dict[str, Any]]) -> dict[str, str]:
    inputs = (name for node in listed for name in field(node, "input", list, []))
    read = {_source(name.removeprefix("^"))[0] for name in inputs}
    results = (node["name"] for node in listed if node["op"] not in ("Const", "NoOp", "Assert"))
    return {name: name for name in results if name not in read}


def _used_by(results: Iterable[str], nodes: Mapping[str, Node], fed: set[str]) -> list[Node]:
    """Each with those of its outputs that are read."""
    read: dict[str, dict[int, str]] = {}
    pending = list(results)
    while pending:
        if (value := pending.pop()) in fed:
            continue
        name, output = _source(value)
        if name not in nodes:
            raise Error(f"it reads {quoted(value)}, but there is no such node")
        if nodes[name].op == "Placeholder":
            raise Error(f"it reads {quoted(value)}, which is not among the inputs of its signature")
        if output >= (1 if nodes[name].op == "Const" else _MOST_OUTPUTS):
            raise Error(f"it reads {quoted(value)}, but {nodes[name]} has no such output")
        if name not in read:
            pending += nodes[name].inputs
        if read.setdefault(name, {}).setdefault(output, value) != value:
            raise Error(f"it spells the output {quoted(value)} in two ways")
    return [
        replace(node, outputs=tuple(read[name].get(k, "") for k in range(max(read[name]) + 1)))
        for name, node in nodes.items()
        if name in read
    ]


def _in_order(nodes: list[Node]) -> list[Node]:
    by_name = {node.name: node for node in nodes}
    sources = {node.name: [_source(value)[0] for value in node.inputs] for node in nodes}
    try:
        order = list(TopologicalSorter(sources).static_order())
    except CycleError as error:
        raise Error(f"{by_name[error.args[1][0]]} depends on its own result") from None
    return [by_name[name] for name in order if name in by_name]


def _weight(constant: Node, weights: Weights) -> Any:
    if constant.name not in weights:
        raise Error(f"the manifest has no weight for {constant}")
    weight = weights[constant.name]
    tensor = field(dict(constant.attributes), "value", dict, {})
    if (shape := _shape(tensor.get("tensorShape"))) and shape != weight.shape:
        sizes = f"{list(shape)}, but is {list(weight.shape)} in the manifest"
        raise Error(f"the weight {quoted(constant.name)} must be {sizes}")
    return weight


def _static_reads(node: Node, is_needed: bool) -> Iterable[str]:
    if is_needed and node.op not in _READS_ONLY_A_SHAPE:
        return node.inputs
    return [node.inputs[k] for k in OPS[node.op].static_positions(node)]


def _input(name: str, node: Node, signature: dict[str, Any]) -> Port:
    own = {"dtype": node.attributes.get("dtype"), "tensorShape": node.attributes.get("shape")}
    return _port(name, own | _description(signature, "inputs", name))


def _port(name: str, description: dict[str, Any]) -> Port:
    dtype = description.get("dtype")
    if dtype and dtype not in DTYPES:
        raise Error(f"{quoted(name)} has the type {quoted(dtype)}, which Gradloom lacks")
    return Port(name, DTYPES.get(dtype), _shape(description.get("tensorShape")))


def _shape(shape: dict[str, Any] | None) -> tuple[int | str, ...] | None:
    """Older graphs leave the shape empty where it is unknown, so that proves no scalar."""
    if not shape or shape.get("unknownRank"):
        return None
    sizes = (int(dim.get("size", 0)) for dim in field(shape, "dim", list, []))
    return tuple(size if size >= 0 else "?" for size in sizes) or None
