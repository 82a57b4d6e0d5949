"""`jit`: a Python function of ops, compiled to one native call."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from gradloom._arrays import Argument, as_argument, frozen, kind_of
from gradloom._lowered import Lowered, NativeCall, are_numbers, compile_graph
from gradloom._op import Op, no_code
from gradloom._tracing import Trace, active_trace
from gradloom._trees import Structure, flatten, leaf_names, unflatten
from gradloom.compiler.ir.graph import Graph
from gradloom.dsl.diagnostics import Error


def as_positions(name: str, positions: int | Sequence[int]) -> tuple[int, ...]:
    items = tuple(positions) if isinstance(positions, list | tuple | range) else (positions,)
    if not all(isinstance(item, int) for item in items):
        raise Error(f"`{name}` must be an int or a sequence of ints, got {positions!r}")
    return items  # type: ignore[return-value]


def parameter_names(fn: Callable[..., Any], count: int) -> list[str]:
    """The names of the first positional arguments, which label the inputs of a graph."""
    if not callable(fn):
        raise Error(f"expected an op or a function, got {fn!r:.60}")
    try:
        parameters = inspect.signature(fn).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    except (TypeError, ValueError):
        names = []
    return names + [f"arg{position}" for position in range(len(names), count)]


class Jitted:
    def __init__(self, fn: Callable[..., Any], static_argnums: tuple[int, ...]) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._fn, self._static = fn, static_argnums
        names = parameter_names(fn, 0)
        self._static_names = {names[k] for k in static_argnums if -len(names) <= k < len(names)}
        self._compiled: dict[Hashable, tuple[NativeCall, Structure]] = {}
        self._latest: tuple[NativeCall, Structure] = no_code, None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if active_trace.get() is not None:
            return self._fn(*args, **kwargs)
        call, result_structure = self._latest
        if not kwargs and (results := call(*args)) is not None:
            return unflatten(result_structure, results)

        request = _Request(self, args, kwargs)
        key = request.key()
        if key not in self._compiled:
            flags = are_numbers(request.arguments)
            graph, result_structure = request.trace()
            self._compiled[key] = compile_graph(graph, flags), result_structure
        call, result_structure = entry = self._compiled[key]
        if not kwargs and not request.static and request.is_flat:
            self._latest = entry
        return unflatten(result_structure, call(*request.arguments))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """Takes what a call takes, with a Spec in place of any array."""
        return Lowered(_Request(self, args, kwargs).trace()[0])


class _Request:
    """The arguments of one call, by position or keyword, sorted into static and traced."""

    def __init__(self, jitted: Jitted, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.fn, self.count = jitted._fn, len(args)
        traced: dict[int | str, Any] = {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]
        static = {k + len(args) * (k < 0) for k in jitted._static} | jitted._static_names
        self.static = {key: traced.pop(key) for key in list(traced) if key in static}
        leaves, self.structure = flatten(traced)
        try:
            self.arguments: list[Argument] = [as_argument("", leaf) for leaf in leaves]
        except Error:
            self._explain(leaves)

    @property
    def is_flat(self) -> bool:
        return self.structure is not None and not any(self.structure[2])

    def _names(self) -> list[str]:
        assert self.structure
        names, (_, keys, parts) = parameter_names(self.fn, self.count), self.structure
        labels = (names[key] if isinstance(key, int) else key for key in keys)
        return [name for label, part in zip(labels, parts) for name in leaf_names(part, label)]

    def _explain(self, leaves: list[Any]) -> None:
        try:
            for name, leaf in zip(self._names(), leaves):
                as_argument(name, leaf)
        except Error as error:
            hint = "If it is a setting rather than data, list it in `static_argnums`."
            raise Error(f"{getattr(self.fn, '__name__', 'jit')}: {error}\n{hint}") from None

    def key(self) -> Hashable:
        static = frozen(self.static) if self.static else None
        try:
            hash(static)
        except TypeError as error:
            raise Error(f"an argument in `static_argnums` must be hashable: {error}") from None
        return self.structure, static, *map(kind_of, self.arguments)

    def trace(self) -> tuple[Graph, Structure]:
        with Trace().active() as trace:
            tracers = map(trace.input, self._names(), self.arguments)
            given = unflatten(self.structure, tracers) | self.static
            positional = [given.pop(position) for position in range(self.count)]
            leaves, structure = flatten(self.fn(*positional, **given))
            outputs = list(map(trace.output, leaf_names(structure, "result"), leaves))
        return trace.builder.finish(outputs), structure


def jit(fn: Callable[..., Any], static_argnums: int | Sequence[int] = ()) -> Jitted:
    """Traces a function of ops and operators into one graph, which runs as one native call.

    Arrays and Python numbers among the arguments are run-time values. Those in `static_argnums`
    are passed as they are, and each new value compiles again. What the function closes over is
    read once, when it is traced.
    """
    static = as_positions("static_argnums", static_argnums)
    return Jitted(fn, (*static, *fn._attribute_positions()) if isinstance(fn, Op) else static)
