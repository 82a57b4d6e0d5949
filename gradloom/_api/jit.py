"""`jit`: a Python function of ops, compiled to one native call."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from types import MethodType
from typing import TYPE_CHECKING, Any

from gradloom._api.pickling import picklable
from gradloom._native.calls import NO_CODE, Code, compile_for
from gradloom._native.folding import fold_constants
from gradloom._native.size_advice import WrittenCall
from gradloom._native.variants import Variants
from gradloom._process.compiling import compiling
from gradloom._tracing.arguments import Arguments
from gradloom._tracing.functions import trace_program
from gradloom._tracing.parameters import (
    Function,
    as_positions,
    function_name,
    parameter_names,
    require_function,
    static_positions,
    takes_any_number,
)
from gradloom._tracing.trace import Input, Trace, active_trace
from gradloom._tracing.tracer import Tracer
from gradloom._values.arrays import Argument, as_argument, as_call_argument, kind_of
from gradloom._values.dataclass_nodes import STATIC_FIELD, registration_hint
from gradloom._values.keys import key_of
from gradloom._values.quoting import quoted
from gradloom._values.trees import (
    Structure,
    flatten,
    has_dataclass,
    leaf_names,
    map_named,
    unflatten,
)
from gradloom.compiler.frontend.values import is_number
from gradloom.compiler.ir.graph import Graph
from gradloom.dsl.diagnostics import Error
from gradloom.runtime.donation import vet_converted

if TYPE_CHECKING:
    from gradloom._api.lowered import Lowered

STATIC_HINT = "If it is a setting rather than data, list it in `static_argnums`."


def jit(
    fn: Function, static_argnums: int | Sequence[int] = (), donate_argnums: int | Sequence[int] = ()
) -> Jitted:
    """Traces a function of ops and operators into one graph, which runs as one native call.

    Arrays and Python numbers among the arguments are run-time values. Those in `static_argnums`
    are passed as they are, and each new value compiles again. What the function closes over is
    read once, when it is traced. A result may take over the memory of an array in `donate_argnums`.
    """
    require_function("jit", fn)
    static = _positions(fn, "static_argnums", static_argnums)
    donated = _positions(fn, "donate_argnums", donate_argnums)
    return Jitted(fn, tuple({*static, *static_positions(fn)}), donated)


def _positions(fn: Function, name: str, given: int | Sequence[int]) -> tuple[int, ...]:
    positions, count = as_positions(name, given), len(parameter_names(fn, 0))
    if not takes_any_number(fn) and not all(-count <= k < count for k in positions):
        raise Error(
            f"`{name}` is {quoted(given)}, but the function has {count} positional parameters"
        )
    return positions


class Jitted:
    def __init__(self, fn: Function, static: tuple[int, ...], donated: tuple[int, ...]) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._fn, names = fn, parameter_names(fn, 0)
        if not takes_any_number(fn):  # the last parameter, whether or not a call gives it
            static, donated = (
                tuple(k % len(names) for k in ks if names) for ks in (static, donated)
            )
        if both := set(static) & set(donated):
            raise Error(f"argument {min(both)} is static, so it has no memory to donate")
        self._static_positions, self._donated_positions = static, donated
        self._static_names, self._donated_names = (
            [names[k] for k in ks if 0 <= k < len(names)] for ks in (static, donated)
        )
        # Three caches, from the cheapest to look in to the one that has everything.
        self._latest = NO_CODE  # of the calls with leaves alone, all by position
        self._latest_by_form: dict[Hashable, Code] = {}
        self._compiled = Variants[Code](function_name(fn))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (trace := active_trace.get()) is not None:
            return JitArguments(self, args, kwargs).inline(trace)
        native, structure = self._latest
        if kwargs or (results := native(*args)) is None:
            return self._run(JitArguments(self, args, kwargs))
        return results[0] if structure is None else unflatten(structure, results)

    def _run(self, call: JitArguments) -> Any:
        form = call.form()
        native, structure = code = self._latest_by_form.get(form, NO_CODE)
        if (results := native(*call.leaves)) is None:
            arguments = call.plain()
            if self._donated_positions:
                name, donors = function_name(self._fn), self._donated(call)
                for place in donors:  # a result is C-contiguous, so its memory must be
                    arguments[place] = as_argument("", arguments[place])
                vet_converted(name, call.names, call.leaves, arguments, donors)
            key = form, *map(kind_of, arguments)
            code = self._compiled.get(key) or self._compile(key, call, arguments)
            native, structure = self._latest_by_form[form] = code
            results = native(*arguments)
        if call.is_flat:
            self._latest = code
        return unflatten(structure, results)

    def _compile(self, key: Hashable, call: JitArguments, arguments: Sequence[Argument]) -> Code:
        with compiling(function_name(self._fn)):
            code = self._new_code(key, call, arguments)
        if self._compiled.is_half_full:
            self._latest, self._latest_by_form = NO_CODE, {}
        self._compiled.add(key, code, self._written(call, arguments))
        return code

    def _new_code(self, key: Hashable, call: JitArguments, arguments: Sequence[Argument]) -> Code:
        graph, structure = self._trace(call, arguments)
        return compile_for(fold_constants(graph), arguments, function_name(self._fn)), structure

    def _donated(self, call: JitArguments) -> list[int]:
        """The places of those leaves."""
        positions = (k + call.count if k < 0 else k for k in self._donated_positions)
        keys = {*positions, *self._donated_names}
        owners = (key for key, tree in call.trees.items() for _ in flatten(tree)[0])
        return [place for place, key in enumerate(owners) if key in keys]

    def _trace(self, call: JitArguments, arguments: Sequence[Argument]) -> tuple[Graph, Structure]:
        """In order, each result takes the first donated array left of its shape and type."""
        graph, structure = call.trace(arguments)
        left: defaultdict[Hashable, list[int]] = defaultdict(list)
        for place in reversed(self._donated(call)):
            if not is_number(arguments[place]):
                left[graph.inputs[place].shape, graph.inputs[place].dtype].append(place)
        fitting = (left[output.shape, output.dtype] for output in graph.outputs)
        donors = {k: places.pop() for k, places in enumerate(fitting) if places}
        return replace(graph, donors=donors), structure

    def _written(self, call: JitArguments, arguments: Sequence[Argument]) -> WrittenCall:
        trees = unflatten(call.structure, arguments) | dict.fromkeys(call.static)
        return WrittenCall("jitted", call.labels, trees, call.form())

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """Takes what a call takes, with a Spec in place of any array."""
        from gradloom._api.lowered import Lowered  # a plain call need not wait for these
        from gradloom._tracing.signature import Signature

        call, name = JitArguments(self, args, kwargs), function_name(self._fn)
        with compiling(name):
            arguments = call.plain()
            graph, structure = self._trace(call, arguments)
            results = leaf_names(structure, "result")
            return Lowered(graph, Signature.of(name, call.by_name(arguments), results, structure))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        """Leaves the machine code behind, as the next CPU may be another."""
        return jit, (picklable(self._fn), self._static_positions, self._donated_positions)

    def __repr__(self) -> str:
        return f"<jit of {self._fn!r}>"


class _Method:
    """A jitted method, bound to its object. Python's own would not pass that on to `lower`."""

    def __init__(self, jitted: Jitted, instance: object) -> None:
        self._jitted, self._instance = jitted, instance

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._jitted(self._instance, *args, **kwargs)

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        return self._jitted.lower(self._instance, *args, **kwargs)

    @property
    def __wrapped__(self) -> Function:
        return MethodType(self._jitted, self._instance)

    @property
    def _static_positions(self) -> tuple[int, ...]:
        return static_positions(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


class JitArguments(Arguments):
    def __init__(self, jitted: Jitted, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        positions = [k + len(args) if k < 0 else k for k in jitted._static_positions]
        super().__init__(jitted._fn, args, kwargs, (*positions, *jitted._static_names))
        self.is_flat = not (kwargs or self.static or any(self.parts))

    def form(self) -> Hashable:
        """All that the code depends on, except the leaves."""
        if not self.static:
            return self.structure, None
        try:
            return self.structure, *self.static, *map(key_of, self.static.values())
        except (TypeError, ValueError, RecursionError) as error:
            problem = f"must be hashable: {error}{registration_hint(*self.static.values())}"
            raise Error(f"an argument in `static_argnums` {problem}") from None

    def plain(self) -> list[Argument]:
        try:
            return [as_call_argument("", leaf) for leaf in self.leaves]
        except Error:  # finding the names is slow, so only a failure pays for it
            return self._converted(as_argument)

    def by_name(self, arguments: Sequence[Argument]) -> dict[str, Any]:
        return dict(zip(self.labels.values(), unflatten(self.structure, arguments).values()))

    def trace(self, inputs: Sequence[Input]) -> tuple[Graph, Structure]:
        traced = trace_program(function_name(self.fn), self._apply, zip(self.names, inputs))
        return traced.graph, traced.structure

    def inline(self, trace: Trace) -> Any:
        """Within another trace, the function sees and returns what it would in its own."""
        given = self._converted(trace.run_time_value)
        result = self._apply(*(Tracer(trace, x._array, is_argument=True) for x in given))
        return map_named(trace.run_time_value, result, "result")

    def _apply(self, *tracers: Tracer) -> Any:
        return self.call(dict(enumerate(tracers)))

    def _converted(self, convert: Callable[[str, Any], Any]) -> list[Any]:
        try:
            return list(map(convert, self.names, self.leaves))
        except Error as error:
            hint = STATIC_HINT
            if has_dataclass(self.structure):
                hint += f" In a dataclass, make it a `{STATIC_FIELD}`."
            raise Error(f"{getattr(self.fn, '__name__', 'jit')}: {error}\n{hint}") from None
