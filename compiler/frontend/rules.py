"""Gradient rules. A rule runs only when its op is differentiated."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gradloom.compiler.frontend.statements import Body
from gradloom.compiler.frontend.values import (
    Array,
    Value,
    arrays_in,
    describe,
    map_arrays,
)
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.graph import Custom
from gradloom.compiler.ir.traversal import needed_by
from gradloom.dsl import syntax
from gradloom.dsl.diagnostics import SourceError
from gradloom.dsl.targets import assigned_names, free_names, variable_name


def attach_rule(
    rule: syntax.Grad, forward: Body, inputs: Mapping[str, Value], results: Mapping[str, Value]
) -> dict[str, Value]:
    """Returns the outputs of an op as tensors whose gradient follows its rule."""

    def twin(array: Array) -> Array:
        return array.like(replace(array.stored))

    outputs = {name: map_arrays(value, twin) for name, value in results.items()}
    pullback = _Pullback(rule, forward, inputs, outputs)
    is_derivative = rule.span.source.in_library
    forward.scope.builder.nodes.append(
        Custom(
            _tensors(outputs),
            _tensors(results),
            pullback.targets,
            pullback,
            is_derivative,
            rule.span,
        )
    )
    return outputs


def _tensors(values: Mapping[str, Value]) -> tuple[Tensor, ...]:
    return tuple(array.stored for array in arrays_in(list(values.values())))


@syntax.once_per_node
def _mentioned(rule: syntax.Grad) -> set[str]:
    return {node.name for s in rule.body for node in s.walk() if isinstance(node, syntax.Name)}


class _Pullback:
    def __init__(
        self,
        rule: syntax.Grad,
        forward: Body,
        inputs: Mapping[str, Value],
        outputs: Mapping[str, Value],
    ) -> None:
        self.rule, self.forward, self.outputs = rule, forward, outputs
        self.builder = forward.scope.builder
        self.values = {**forward.scope.names, **inputs, **outputs}
        self.inputs = {
            name: value
            for name, value in inputs.items()
            if any(array.dtype.is_float for array in arrays_in(value))
        }
        self.targets = _tensors(self.inputs)

    def __call__(self, gradients: Sequence[Tensor | None]) -> Sequence[Tensor]:
        start = len(self.builder.nodes)
        visible, stand_ins = self._visible_values()
        incoming = iter(gradients)

        def gradient_of(output: Array) -> Array:
            return output.like(next(incoming) or self.builder.zeros_like(output.stored))

        own = {
            f"{name}.grad": map_arrays(value, gradient_of) for name, value in self.outputs.items()
        }
        # The rule's own names may shadow the op's intermediates.
        scope = replace(self.forward.scope, names=ChainMap(own, visible))
        body = Body(self.forward.evaluator, scope, self._printed_name)
        body.templates = {f"{n}.grad": v for n, v in self.inputs.items() if isinstance(v, Array)}
        body.run(self.rule.body)
        results = [t for name in self.inputs for t in self._assigned(name, body.scope.names)]

        for tensor in needed_by(self.builder.nodes[start:], results):
            if tensor in stand_ins:
                raise self._unsaved(stand_ins[tensor])
        return results

    def _printed_name(self, name: str) -> str:
        """A gradient is named after the caller's tensor."""
        primal = self.inputs.get(name.removesuffix(".grad"))
        if name.endswith(".grad") and isinstance(primal, Array):
            return f"{primal.stored.name}.grad"
        return self.forward.printed_name(name)

    def _stand_in(self, array: Array) -> Array:
        return array.like(self.builder.zeros_like(Tensor("unsaved", array.shape, array.dtype)))

    def _visible_values(self) -> tuple[dict[str, Value], dict[Tensor, str]]:
        """A tensor that is not saved has a stand-in, which serves for its type and shape."""
        saved = {name.name for name in self.rule.saves}
        mentioned = _mentioned(self.rule)
        visible = dict(self.values)
        stand_ins: dict[Tensor, str] = {}
        for name, value in self.values.items():
            if name in mentioned and name not in saved and arrays_in(value):
                visible[name] = map_arrays(value, self._stand_in)
                stand_ins |= {array.stored: name for array in arrays_in(visible[name])}
        return visible, stand_ins

    def _assigned(self, name: str, names: Mapping[str, Value]) -> list[Tensor]:
        target, primal = f"{name}.grad", self.inputs[name]
        if target not in names:
            hint = f"Assign it, if only as `{target} = zeros_like({name})`."
            raise SourceError(self.rule.span, f"the rule gives no gradient for `{name}`", hint)
        value = names[target]
        gradients = arrays_in(map_arrays(value, lambda array: array))
        shapes = [array.shape for array in arrays_in(primal)]
        is_list = isinstance(value, list)
        if [array.shape for array in gradients] != shapes or is_list != isinstance(primal, list):
            raise SourceError(
                self._assignment_of(target).span,
                f"`{target}` must be like `{name}`, {describe(primal)}, but is {describe(value)}",
                f"If `{name}` was broadcast, sum the gradient over those axes.",
            )
        return [
            gradient.to(array.dtype).copy(self.builder, f"{array.stored.name}.grad").stored
            for gradient, array in zip(gradients, arrays_in(primal))
        ]

    def _assignment_of(self, target: str) -> syntax.Node:
        statements = (node for node in self.rule.walk() if isinstance(node, syntax.Assign))
        return next((s for s in statements if target in assigned_names(s.target)), self.rule)

    def _unsaved(self, name: str) -> SourceError:
        reads = (
            node
            for statement in self.rule.body
            for node, parent in free_names(statement)
            if variable_name(node) == name and not isinstance(parent, syntax.Attribute)
        )
        saves = ", ".join([*(saved.name for saved in self.rule.saves), name])
        return SourceError(
            next(reads, self.rule).span,
            f"the rule reads `{name}`, which it does not save",
            f"Write `grad {self.rule.name} saves {saves}:`.",
        )
