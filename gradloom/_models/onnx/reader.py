"""From an ONNX file to a network: expands functions, infers types, and notes what we lack."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from gradloom._models.network import Node, Port, needed_while_tracing
from gradloom._models.onnx import protos
from gradloom._models.onnx.element_types import HELD_AS
from gradloom._models.onnx.network import Block, OnnxNetwork, OnnxNode, static_reads
from gradloom._models.onnx.table import Entry, lookup
from gradloom._values.quoting import quoted
from gradloom.compiler.ir.printing import printable
from gradloom.dsl.diagnostics import Error

OLDEST_OPSET = 7  # before it, ops broadcast in another way
_MOST_NODES = 1_000_000  # a few functions that call each other can stand for any number
_INVALID = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError)


def read(file: Path) -> OnnxNetwork:
    try:
        model = onnx.load(file, format="protobuf", load_external_data=False)
    except DecodeError:
        raise Error("it is not an ONNX file, or it is cut short") from None
    if not (model.graph.output and model.opset_import):
        raise Error("it is not an ONNX file, or it is cut short: it lacks outputs or an opset")
    opsets, newest = _opsets(model.opset_import), onnx.defs.onnx_opset_version()
    if not OLDEST_OPSET <= opsets.get("", newest) <= newest:
        raise Error(f"it has opset {opsets['']}, but Gradloom reads {OLDEST_OPSET} to {newest}")
    return _Reader(file, model.functions).network(model.graph, _Scope(opsets))


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


@dataclass(frozen=True)
class _Scope:
    """What names mean in one graph, or in one call of a function."""

    opsets: Mapping[str, int]
    values: dict[str, str] = field(default_factory=dict)  # our name for each of the file's
    caller: str = ""  # the node whose function this is
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)  # the caller's

    def value(self, name: str, reader: object) -> str:
        if name and name not in self.values:
            raise Error(f"{reader} reads {quoted(name)}, which nothing before it defines")
        return name and self.values[name]

    def with_attributes(self, proto: onnx.NodeProto) -> onnx.NodeProto:
        """The node, with the caller's attributes in place of its references to them."""
        if not any(attribute.ref_attr_name for attribute in proto.attribute):
            return proto
        bound = onnx.NodeProto()
        bound.CopyFrom(proto)
        del bound.attribute[:]
        for own in proto.attribute:
            if given := self.attributes.get(own.ref_attr_name) if own.ref_attr_name else own:
                bound.attribute.append(given)
                bound.attribute[-1].name = own.name
        return bound


class _Reader:
    def __init__(self, file: Path, functions: Iterable[onnx.FunctionProto]) -> None:
        self._file = file
        self._functions = {(_domain(f.domain), f.name, f.overload): f for f in functions}
        self._types: dict[str, str | None] = {}  # of every value. Unknown after an op that we lack.
        self._weights: dict[str, NDArray[Any]] = {}
        self._trainable: list[str] = []
        self._missing: dict[str, Node] = {}
        self._may_have_wrapped: set[str] = set()  # values of uint64, for which int64 is negative
        self._count = 0

    def network(self, graph: onnx.GraphProto, scope: _Scope) -> OnnxNetwork:
        weights = _initializers(graph)
        inputs = [protos.port(info) for info in graph.input if info.name not in weights]
        for port in inputs:
            if port.dtype not in HELD_AS:
                has = f"has the type {port.dtype}, which Gradloom lacks" if port.dtype else None
                raise Error(f"the input {quoted(port.name)} {has or 'has no type'}")
            if self._define(port.name, port.dtype, scope) != port.name:
                raise Error(f"it has two inputs named {quoted(port.name)}")
        main = self._block(graph, scope)
        needed = needed_while_tracing(list(main.all_nodes()), static_reads)
        return OnnxNetwork(
            inputs=inputs,
            outputs=list(map(self._output, graph.output, main.results)),
            weights=self._weights,
            params=[name for name in self._trainable if name not in needed],
            static_inputs={port.name for port in inputs} & needed,
            missing=self._missing,
            main=main,
        )

    def _output(self, info: onnx.ValueInfoProto, value: str) -> Port:
        port, dtype = protos.port(info), self._types[value]
        if dtype and port.dtype not in (None, dtype):
            raise Error(f"the output {quoted(port.name)} is declared {port.dtype}, but is {dtype}")
        return replace(port, dtype=port.dtype or dtype)

    def _define(self, name: str, dtype: str | None, scope: _Scope) -> str:
        """Branches and calls reuse names, so a value may need another."""
        if not name:
            return ""
        unique = f"{scope.caller}/{name}" if scope.caller else name
        while unique in self._types:
            unique += f"#{len(self._types)}"
        scope.values[name], self._types[unique] = unique, dtype
        return unique

    def _add_weight(self, name: str, proto: Any, scope: _Scope, is_trainable: bool) -> None:
        array, dtype = protos.weight(name, proto, self._file)
        self._weights[unique := self._define(name, dtype, scope)] = array
        if is_trainable and array.dtype.kind == "f":
            self._trainable.append(unique)

    def _block(self, graph: onnx.GraphProto, scope: _Scope) -> Block:
        for name, tensor in _initializers(graph).items():
            self._add_weight(name, tensor, scope, is_trainable=True)
        nodes = [node for proto in graph.node for node in self._nodes(proto, scope)]
        if not all(info.name for info in graph.output):
            raise Error("an output has no name")
        return Block(nodes, [scope.value(info.name, "an output") for info in graph.output])

    def _subgraph(self, graph: onnx.GraphProto, outer: _Scope) -> Block:
        scope = replace(outer, values=dict(outer.values))
        for info in graph.input:
            self._define(info.name, protos.type_name(info.type), scope)
        return self._block(graph, scope)

    def _nodes(self, proto: onnx.NodeProto, scope: _Scope) -> list[OnnxNode]:
        """What one node of the file stands for."""
        proto, domain = scope.with_attributes(proto), _domain(proto.domain)
        op = f"{domain}.{proto.op_type}" if domain else proto.op_type
        name = scope.caller or proto.name or f"{proto.op_type}_{self._count}"
        node = OnnxNode(name, op, (), (), opset=scope.opsets.get(domain, 0))
        inputs = tuple(scope.value(value, node) for value in _without_absent_tail(proto.input))
        node = replace(node, inputs=inputs)
        self._count += 1
        if self._count > _MOST_NODES:
            raise Error(f"it has more than {_MOST_NODES:,} nodes")

        if function := self._functions.get((domain, proto.op_type, proto.overload)):
            return self._call(function, function.attribute_proto, proto, node, scope)
        if op == "Constant" and len(proto.attribute) == len(proto.output) == 1:
            tensor = protos.constant_tensor(proto.attribute[0])
            # Some exporters write every weight so. All of them write the numbers of formulas so.
            self._add_weight(proto.output[0], tensor, scope, bool(tensor.dims) and not scope.caller)
            return []
        graphs = {a.name: self._subgraph(a.g, scope) for a in proto.attribute if a.HasField("g")}
        if op == "If":
            return [self._conditional(proto, replace(node, attributes=graphs), scope)]

        schema = _schema(proto.op_type, node.opset, domain)
        types = self._result_types(None if graphs else schema, proto, node)
        entry = schema and lookup(op, node.opset)
        if schema and not entry and (body := self._body(schema, proto, node)):
            defaults = [a.default_value for a in schema.attributes.values() if a.default_value.name]
            return self._call(body, defaults, proto, node, scope)
        node = self._with_outputs(node, proto, types, scope)
        if lacking := self._lacking(node, proto, entry) if entry else op:
            self._missing.setdefault(lacking, node)
            return []
        self._may_have_wrapped |= {y for y in node.outputs if self._types.get(y) == "uint64"}
        attributes = {a.name: protos.attribute_value(a, self._file) for a in proto.attribute}
        return [replace(node, attributes=attributes)]

    def _with_outputs(
        self, node: OnnxNode, proto: onnx.NodeProto, types: Sequence[str | None], scope: _Scope
    ) -> OnnxNode:
        names = _without_absent_tail(proto.output)
        outputs = tuple(self._define(name, dtype, scope) for name, dtype in zip(names, types))
        return replace(node, outputs=outputs, types=tuple(dtype or "" for dtype in types))

    def _lacking(self, node: Node, proto: onnx.NodeProto, entry: Entry) -> str | None:
        """For an op that we have, the form of it that we lack."""
        types = filter(None, map(self._types.get, node.inputs + node.outputs))
        forms = [
            *(dtype for dtype in types if dtype not in HELD_AS),
            *("computed uint64" for name in node.inputs if name in self._may_have_wrapped),
            *(f"the attribute {a.name}" for a in proto.attribute if not entry.takes(a.name)),
        ]
        return f"{node.op} with {forms[0]}" if forms else None

    def _conditional(self, proto: onnx.NodeProto, node: OnnxNode, scope: _Scope) -> OnnxNode:
        branches = node.attributes
        counts = {len(proto.output), *(len(branch.results) for branch in branches.values())}
        if set(branches) != {"then_branch", "else_branch"} or (len(node.inputs), len(counts)) != (
            1,
            1,
        ):
            raise Error(f"{node} must have a condition, and two branches with its outputs")
        types = []
        for pair in zip(*(branch.results for branch in branches.values())):
            first, second = map(self._types.get, pair)
            if first and second and first != second:
                raise Error(f"{node} gives {first} in one branch, and {second} in the other")
            types.append(first or second)
        node = self._with_outputs(node, proto, types, scope)
        self._may_have_wrapped |= {y for y in node.outputs if self._types.get(y) == "uint64"}
        return node

    def _result_types(
        self, schema: onnx.defs.OpSchema | None, proto: onnx.NodeProto, node: OnnxNode
    ) -> list[str | None]:
        """This also holds the node against its schema."""
        given = {own: self._types[ours] for own, ours in zip(proto.input, node.inputs) if ours}
        if not schema or not all(dtype in protos.TYPE_CODES for dtype in given.values()):
            return [None] * len(proto.output)
        # In a function's body, a name may stand for an input that the caller left out.
        present = onnx.NodeProto()
        present.CopyFrom(proto)
        present.input[:] = [name if name in given else "" for name in proto.input]
        inputs = {name: protos.type_proto(str(dtype)) for name, dtype in given.items()}
        try:
            found = onnx.shape_inference.infer_node_outputs(schema, present, inputs)
        except _INVALID as error:
            raise Error(f"{node} is not valid ONNX: {printable(str(error))}") from None
        return [
            (protos.type_name(found[name]) if name in found else None)
            or self._type_by_constraint(schema, place, node)
            for place, name in enumerate(proto.output)
        ]

    def _type_by_constraint(self, schema: onnx.defs.OpSchema, place: int, node: Node) -> str | None:
        """For the ops whose inference gives up without shapes."""
        output = schema.outputs[min(place, len(schema.outputs) - 1)]
        pairs = zip(schema.inputs, node.inputs)
        return next(
            (self._types[x] for own, x in pairs if x and own.type_str == output.type_str), None
        )

    def _body(
        self, schema: Any, proto: onnx.NodeProto, node: OnnxNode
    ) -> onnx.FunctionProto | None:
        """The function that defines the op in its schema."""
        body = b""
        # An op has one meaning for each schema, whichever opset its body is written in.
        if versions := schema.function_opset_versions:
            body = schema.get_function_with_opset_version(min(versions))
        elif versions := schema.context_dependent_function_opset_versions:
            # After an op that we lack, any type will do to list the further ones.
            names = [self._types.get(name) or "float32" for name in node.inputs]
            if all(name in protos.TYPE_CODES for name in names):
                types = [
                    protos.type_proto(dtype).SerializeToString() if name else b""
                    for name, dtype in zip(node.inputs, names)
                ]
                body = schema.get_context_dependent_function_with_opset_version(
                    min(versions), proto.SerializeToString(), types
                )
        function = onnx.FunctionProto.FromString(body)
        return function if function.node else None

    def _call(
        self,
        function: onnx.FunctionProto,
        defaults: Iterable[onnx.AttributeProto],
        proto: onnx.NodeProto,
        node: OnnxNode,
        outer: _Scope,
    ) -> list[OnnxNode]:
        if len(node.inputs) > len(function.input) or len(proto.output) > len(function.output):
            raise Error(f"{node} has more inputs or outputs than its function")
        scope = _Scope(
            opsets={**outer.opsets, **_opsets(function.opset_import)},
            values=dict.fromkeys(function.input, "") | dict(zip(function.input, node.inputs)),
            caller=node.name,
            attributes={a.name: a for a in [*defaults, *proto.attribute]},
        )
        nodes = [inner for step in function.node for inner in self._nodes(step, scope)]
        for name, result in zip(proto.output, function.output):
            if name:
                if not scope.values.get(result):
                    raise Error(f"{node} calls a function that leaves {quoted(result)} undefined")
                outer.values[name] = scope.values[result]
        return nodes


def _initializers(graph: onnx.GraphProto) -> dict[str, Any]:
    dense = {tensor.name: tensor for tensor in graph.initializer}
    return dense | {tensor.values.name: tensor for tensor in graph.sparse_initializer}


def _without_absent_tail(names: Sequence[str]) -> Sequence[str]:
    return names[: max((place + 1 for place, name in enumerate(names) if name), default=0)]


def _schema(op: str, opset: int, domain: str) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op, opset, domain)
    except onnx.defs.SchemaError:
        return None
