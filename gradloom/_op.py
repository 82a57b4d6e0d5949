"""An op of the language, as a Python function."""

from __future__ import annotations

import inspect
from collections.abc import Hashable
from functools import cached_property
from typing import Any

from gradloom._arrays import Argument, as_argument, as_attribute, frozen, kind_of
from gradloom._lowered import Lowered, NativeCall, are_numbers, compile_graph
from gradloom._tracing import Trace, Tracer, active_trace
from gradloom._trees import Structure, flatten, unflatten
from gradloom.compiler.frontend.calls import call_op, default_value
from gradloom.compiler.frontend.signatures import match_arguments
from gradloom.compiler.frontend.values import Array, Value
from gradloom.compiler.ir.graph import Graph
from gradloom.dsl import syntax
from gradloom.dsl.diagnostics import Error
from gradloom.dsl.modules import Definition


def no_code(*arguments: Any) -> None:
    """Declines every call, as compiled code does for arguments of another kind."""


class Op:
    """Takes arrays and attributes, and returns an array or a tuple of them.

    It is compiled at the first call with each combination of shapes, types and attributes.
    """

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._types = {parameter.name: parameter.type for parameter in definition.syntax.parameters}
        self._compiled: dict[Hashable, tuple[NativeCall, Structure]] = {}
        self._latest: NativeCall = no_code
        self.__name__ = self.__qualname__ = definition.syntax.name
        self.__doc__ = definition.syntax.doc

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (
            not kwargs
            and active_trace.get() is None
            and (result := self._latest(*args)) is not None
        ):
            return result
        if trace := active_trace.get():
            return self._apply(trace, self._bind(args, kwargs, trace), is_root=False)

        given = self._bind(args, kwargs)
        arguments: list[Argument] = []
        key = tuple([self._key(name, value, arguments) for name, value in given.items()])
        if key not in self._compiled:
            flags = are_numbers(arguments)
            graph, structure = self._trace(given)
            self._compiled[key] = compile_graph(graph, flags, structure is not None), structure
        call, structure = self._compiled[key]
        if structure is not None:
            return unflatten(structure, call(*arguments))
        if not kwargs and all(self._takes_one_tensor(name, value) for name, value in given.items()):
            self._latest = call
        return call(*arguments)

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """Takes what a call takes, with a Spec in place of any array."""
        return Lowered(self._trace(self._bind(args, kwargs))[0])

    def _takes_one_tensor(self, name: str, value: Any) -> bool:
        return self._types[name] is not None and value is not None and not isinstance(value, list)

    def _attribute_positions(self) -> set[int]:
        return {position for position, type in enumerate(self._types.values()) if type is None}

    def _bind(self, args: Any, kwargs: Any, trace: Trace | None = None) -> dict[str, Any]:
        """The arguments by name: plain arrays, or in a trace, its values."""
        tensor = trace.value if trace else _concrete
        try:
            given = match_arguments(self._definition.syntax, args, kwargs)
            for name, value in given.items():
                type = self._types[name]
                if type is None:
                    given[name] = _attribute(name, value)
                elif type.is_list and isinstance(value, list | tuple):
                    given[name] = [tensor(f"{name}[{k}]", item) for k, item in enumerate(value)]
                elif value is not None:
                    given[name] = tensor(name, value)
        except Error as error:
            raise Error(f"{self.__name__}: {error}") from None
        return given

    def _key(self, name: str, value: Any, arguments: list[Argument]) -> Hashable:
        if self._types[name] is None or value is None:
            return name, frozen(value)
        if isinstance(value, list):
            arguments += value
            return name, list, *map(kind_of, value)
        arguments.append(value)
        return name, kind_of(value)

    def _trace(self, given: dict[str, Any]) -> tuple[Graph, Structure]:
        trace, values = Trace(), dict(given)
        for name, value in given.items():
            if self._takes_one_tensor(name, value):
                values[name] = trace.input(name, value)._array
            elif self._types[name] and value is not None:
                values[name] = [
                    trace.input(f"{name}.{k}", item)._array for k, item in enumerate(value)
                ]
        leaves, structure = flatten(self._apply(trace, values, is_root=True))
        outputs = [trace.output(leaf._array.stored.name, leaf) for leaf in leaves]
        return trace.builder.finish(outputs), structure

    def _apply(self, trace: Trace, values: dict[str, Value], is_root: bool) -> Any:
        def wrap(value: Value) -> Any:
            return trace.tracer(value) if isinstance(value, Array) else tuple(map(wrap, value))

        return wrap(call_op(trace.builder, self._definition, values, is_root))

    @cached_property
    def __signature__(self) -> inspect.Signature:
        def parameter(node: syntax.Parameter) -> inspect.Parameter:
            absent = inspect.Parameter.empty
            return inspect.Parameter(
                node.name,
                inspect.Parameter.POSITIONAL_OR_KEYWORD,
                default=default_value(self._definition, node.default) if node.default else absent,
                annotation=node.type.span.text if node.type else absent,
            )

        parameters = list(map(parameter, self._definition.syntax.parameters))
        return inspect.Signature(parameters, __validate_parameters__=False)

    def __repr__(self) -> str:
        parameters = ", ".join(
            parameter.span.text for parameter in self._definition.syntax.parameters
        )
        return f"<op {self.__name__}({parameters})>"


def _concrete(name: str, value: Any) -> Argument:
    if isinstance(value, Tracer):
        value._live_trace()
    return as_argument(name, value)


def _attribute(name: str, value: Any) -> Value:
    if any(isinstance(leaf, Tracer) for leaf in flatten(value)[0]):
        raise Error(
            f"`{name}` is an attribute, so it must be known at compile time, but it is traced\n"
            "Pass a plain value, or list the argument in `static_argnums`."
        )
    return as_attribute(name, value)
