"""A table from the format's ops to functions.

A function takes a node's inputs by position, and its options by keyword. Its signature therefore
says which options we implement, and any other that is set makes the node one that we lack.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from gradloom._api.modules import LoomFile
from gradloom._models.network import Node
from gradloom._models.shapes import Tensor, constant_value
from gradloom._values.quoting import quoted
from gradloom.dsl.diagnostics import Error

loom = LoomFile("_models/tfjs/ops.loom")

F = TypeVar("F", bound=Callable[..., Any])

_MOST_STATIC = 1 << 14  # elements of an input that is computed while tracing


@dataclass(frozen=True)
class Entry:
    function: Callable[..., Any]
    options: Sequence[str]
    static: Sequence[int]  # the inputs that it takes as Python's numbers and lists

    def static_positions(self, node: Node) -> list[int]:
        count = len(node.inputs)
        return [k for k in range(count) if k in self.static or k - count in self.static]


class Table(dict[str, Entry]):
    def __init__(
        self, is_inert: Callable[[str], Any], choices: Mapping[str, Collection[Any]]
    ) -> None:
        """An inert option cannot change a result. `choices` limits the values of others."""
        self._is_inert, self._choices = is_inert, choices

    def __call__(self, *names: str, static: Sequence[int] = ()) -> Callable[[F], F]:
        def register(function: F) -> F:
            parameters = inspect.signature(function).parameters.values()
            options = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
            self.update(dict.fromkeys(names, Entry(function, options, static)))
            return function

        return register

    def lacks(self, node: Node) -> str | None:
        """The op, or the use of it, that keeps a node from running."""
        if node.op not in self:
            return node.op
        for option, value in node.attributes.items():
            if option in self._choices:
                is_implemented = value in list(self._choices[option])
            else:
                is_implemented = option in self[node.op].options or self._is_inert(option)
            if value and not is_implemented:
                return f"{node.op} with {option}={quoted(value)}"
        return None

    def apply(self, node: Node, inputs: list[Tensor], **more: Any) -> Any:
        entry = self[node.op]
        for k in entry.static_positions(node):
            if inputs[k].size > _MOST_STATIC:
                raise Error(f"its input {k} must be a few sizes or axes, but has {inputs[k].size}")
            inputs[k] = constant_value(inputs[k]).tolist()
        given = {**node.attributes, **more}
        options = {name: given[name] for name in entry.options if given.get(name) is not None}
        return entry.function(*inputs, **options)
