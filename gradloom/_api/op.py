"""An op of the language, as a Python function."""

from __future__ import annotations

import inspect
import keyword
import operator
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from numpy import ndarray

from gradloom._native.calls import NO_CODE, Code, NativeCall, compile_for, no_code
from gradloom._native.size_advice import WrittenCall
from gradloom._native.variants import Variants
from gradloom._process.compiling import compiling
from gradloom._tracing.arguments import Arguments
from gradloom._tracing.functions import trace_program
from gradloom._tracing.trace import Trace, active_trace, current_trace
from gradloom._tracing.tracer import Tracer
from gradloom._values.arrays import Argument, as_call_argument, kind_of
from gradloom._values.attributes import as_attribute
from gradloom._values.keys import key_of
from gradloom._values.trees import Structure, flatten, leaf_names, unflatten
from gradloom.compiler.frontend.calls import call_op, default_value
from gradloom.compiler.frontend.signatures import match_arguments
from gradloom.compiler.frontend.values import Value
from gradloom.compiler.ir.graph import Graph
from gradloom.dsl import syntax
from gradloom.dsl.diagnostics import Error
from gradloom.dsl.limits import within_resources
from gradloom.dsl.modules import Definition

if TYPE_CHECKING:
    from gradloom._api.lowered import Lowered


class Op:
    """Takes arrays and attributes, and returns an array or a tuple of them.

    It is compiled at the first call with each combination of shapes, types and attributes.
    """

    def __init__(self, definition: Definition, home: str | None = None) -> None:
        """`home` is the Python module that holds it under its name, if one does."""
        self._definition, self._home = definition, home
        self.__module__ = home or __name__  # where `pickle` looks for it
        self._types = {parameter.name: parameter.type for parameter in definition.syntax.parameters}
        self._static_positions = tuple(k for k, type in enumerate(self._types.values()) if not type)
        self.__name__ = self.__qualname__ = definition.syntax.name
        self.__doc__ = definition.syntax.doc
        # Three caches, from the cheapest to look in to the one that has everything.
        self._latest: NativeCall = no_code  # of the calls with tensors alone, all by position
        self._by_spelling: dict[Hashable, Code] = {}
        self._compiled = Variants[Code](self.__name__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (trace := active_trace.get()) is not None:
            return self._apply(trace, self._bind(args, kwargs, trace), is_root=False)
        if not kwargs and (result := self._latest(*args)) is not None:
            return result
        return self._call_as_spelt(args, kwargs)

    def _call_as_spelt(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Skips the matching and converting of arguments, if a call just like this needed none."""
        arrays, parts = [], list[object](kwargs)
        try:
            for value in (*args, *kwargs.values()):
                if type(value) is ndarray:
                    arrays.append(value)
                    parts.append((value.shape, value.dtype))
                else:
                    parts.append(key_of(value))
            spelling = tuple(parts)
            call, structure = self._by_spelling.get(spelling, NO_CODE)
        except (TypeError, ValueError, RecursionError, Error):  # some argument cannot be a key
            spelling, (call, structure) = None, NO_CODE

        if (result := call(*arrays)) is None:
            (call, structure), arguments = self._compile(args, kwargs)
            if spelling and _are_same(arguments, arrays):
                self._by_spelling[spelling] = call, structure
            if structure is None and not kwargs and _are_same(arguments, args):
                self._latest = call
            result = call(*arguments)
        elif structure is None and not kwargs and len(arrays) == len(args):
            self._latest = call
        return result if structure is None else unflatten(structure, result)

    def _compile(self, args: Any, kwargs: Any) -> tuple[Code, list[Argument]]:
        """The code for a call, and what to pass to it."""
        given = self._bind(args, kwargs)
        tensors = self._tensors(given)
        arguments, nesting = flatten(tensors)
        attributes = key_of({name: value for name, value in given.items() if name not in tensors})
        key = attributes, nesting, *map(kind_of, arguments)
        if (code := self._compiled.get(key)) is None:
            with compiling(self.__name__):
                graph, structure = self._trace(given)
                code = (
                    compile_for(graph, arguments, self.__name__, structure is not None),
                    structure,
                )
            if self._compiled.is_half_full:
                self._latest, self._by_spelling = no_code, {}
            self._compiled.add(key, code, self._written(given, attributes))
        return code, arguments

    def _written(self, given: dict[str, Any], attributes: Hashable) -> WrittenCall:
        function = f"gl.ops.{self.__name__}" if self._home == "gradloom.ops" else self.__name__
        trees: dict[Any, Any] = dict.fromkeys(given) | self._tensors(given)
        return WrittenCall(function, {name: name for name in given}, trees, attributes)

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """Takes what a call takes, with a Spec in place of any array."""
        from gradloom._api.lowered import Lowered  # a plain call need not wait for these
        from gradloom._tracing.signature import Signature

        with within_resources(f"compile `{self.__name__}`"):
            given = self._bind(args, kwargs)
        graph, structure = self._trace(given)
        results = self._result_names(structure)
        return Lowered(graph, Signature.of(self.__name__, self._tensors(given), results, structure))

    def _tensors(self, given: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in given.items() if self._types[name]}

    def _result_names(self, structure: Structure) -> list[str]:
        names = [output.name for output in getattr(self._definition.syntax, "outputs", ())]
        parts = structure[2] if structure and len(names) > 1 else [structure]
        return [leaf for leaves in map(leaf_names, parts, names or ["result"]) for leaf in leaves]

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

    def _trace(self, given: dict[str, Any]) -> tuple[Graph, Structure]:
        tensors = Arguments(self, (), self._tensors(given), ())

        def apply(*tracers: Tracer) -> Any:
            arrays = unflatten(tensors.structure, [tracer._array for tracer in tracers])
            return self._apply(current_trace(), given | arrays, is_root=True)

        traced = trace_program(self.__name__, apply, zip(tensors.names, tensors.leaves))
        return traced.graph, traced.structure

    def _apply(self, trace: Trace, values: dict[str, Value], is_root: bool) -> Any:
        return _traced(
            trace, call_op(trace.builder, self._definition, values, is_root, trace.label)
        )

    @property
    def __signature__(self) -> inspect.Signature:
        def parameter(node: syntax.Parameter) -> inspect.Parameter:
            absent = inspect.Parameter.empty
            is_reserved = keyword.iskeyword(node.name)  # such as `lambda`
            return inspect.Parameter(
                node.name,
                inspect.Parameter.POSITIONAL_ONLY
                if is_reserved
                else inspect.Parameter.POSITIONAL_OR_KEYWORD,
                default=default_value(self._definition, node.default) if node.default else absent,
                annotation=node.type.span.text if node.type else absent,
            )

        parameters = list(map(parameter, self._definition.syntax.parameters))
        return inspect.Signature(parameters, __validate_parameters__=False)

    def __get__(self, instance: object, owner: type | None = None) -> Op:
        """Binds nothing. With it, `help` takes an op for a function and shows all of it."""
        return self

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A user's op takes its parsed file along, with the imports, but no machine code."""
        return self.__name__ if self._home else (Op, (self._definition,))

    def __repr__(self) -> str:
        parameters = ", ".join(
            parameter.span.text for parameter in self._definition.syntax.parameters
        )
        return f"<op {self.__name__}({parameters})>"


def _traced(trace: Trace, value: Value) -> Any:
    if isinstance(value, list):
        return tuple(_traced(trace, item) for item in value)
    return trace.tracer(value)


def _are_same(these: Sequence[Any], those: Sequence[Any]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))


def _concrete(name: str, value: Any) -> Argument:
    if isinstance(value, Tracer):
        value._trace.innermost()
    return as_call_argument(name, value)


def _attribute(name: str, value: Any) -> Any:
    if any(isinstance(leaf, Tracer) for leaf in flatten(value)[0]):
        raise Error(
            f"`{name}` is an attribute, so it must be known at compile time, but it is traced\n"
            "Pass a plain value, or list the argument in `static_argnums`."
        )
    return as_attribute(name, value)
