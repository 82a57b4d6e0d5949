"""`grad` and `value_and_grad`.

Inside a trace they add to its graph. Outside, each call traces the function again, so that it
sees what the function closes over as it is now, and reuses the machine code of an equal graph.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import MethodType
from typing import Any

from gradloom._api.pickling import picklable
from gradloom._native.calls import ready_to_run
from gradloom._native.variants import recompilations_of
from gradloom._process.progress import compiling
from gradloom._process.stack import within_stack
from gradloom._tracing.parameters import (
    Function,
    as_positions,
    function_name,
    parameter_names,
    require_function,
    static_positions,
)
from gradloom._tracing.recording import Arguments, Recording
from gradloom._tracing.trace import Trace, Tracer, active_trace
from gradloom._values.arrays import is_float
from gradloom._values.quoting import quoted
from gradloom._values.trees import Structure, flatten, unflatten
from gradloom.dsl.diagnostics import Error


def value_and_grad(
    fn: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Function:
    """A function that returns `fn`'s scalar result, and its gradient by the chosen arguments.

    With a sequence of `argnums` the gradient is a tuple. With `has_aux`, `fn` returns a pair of
    the scalar and anything else, and that pair takes the place of the result.
    """
    return _Differentiated(fn, argnums, has_aux, with_value=True)


def grad(fn: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """As `value_and_grad`, but returns the gradient alone, or with `has_aux`, `(gradient, aux)`."""
    return _Differentiated(fn, argnums, has_aux, with_value=False)


class _Differentiated:
    """A class and not a closure, so that it pickles."""

    def __init__(
        self, fn: Function, argnums: int | Sequence[int], has_aux: bool, with_value: bool
    ) -> None:
        require_function("grad", fn)
        functools.update_wrapper(self, fn, updated=())
        self._fn, self._argnums, self._has_aux, self._with_value = fn, argnums, has_aux, with_value
        self._numbers = as_positions("argnums", argnums)
        self._static_positions = static_positions(fn)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not all(-len(args) <= number < len(args) for number in self._numbers):
            problem = f"the call has {len(args)} positional arguments"
            raise Error(f"`argnums` is {quoted(self._argnums)}, but {problem}")
        positions = [number % len(args) for number in self._numbers]
        arguments = Arguments(self._fn, args, positions)
        _require_floats(self._fn, arguments, positions)

        def in_trace(trace: Trace) -> Any:
            recording = Recording(trace, functools.partial(self._fn, **kwargs), arguments)
            seed = _scalar(recording.result, self._has_aux), 1.0
            gradients = arguments.gradients(recording.pull([seed]))
            return self._arranged(recording.result, [gradients[k] for k in positions])

        if trace := active_trace.get():
            return in_trace(trace)
        name = f"grad({function_name(self._fn)})"
        with within_stack(name), compiling(name), Trace().active() as trace:
            feed = arguments.as_inputs(trace)
            leaves, structure = flatten(in_trace(trace))
            traced = [trace.output("result", leaf) for leaf in leaves if isinstance(leaf, Tracer)]
            graph = trace.builder.finish(traced)
            run = ready_to_run(graph, feed, name, recompilations_of(self._fn))
        return _with_results(leaves, structure, run())

    def _arranged(self, value: Any, gradients: list[Any]) -> Any:
        gradient = gradients[0] if isinstance(self._argnums, int) else tuple(gradients)
        if self._with_value:
            return value, gradient
        return (gradient, value[1]) if self._has_aux else gradient

    @property
    def _transform(self) -> Function:
        return value_and_grad if self._with_value else grad

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._transform, (picklable(self._fn), self._argnums, self._has_aux)

    def __repr__(self) -> str:
        return f"<{self._transform.__name__} of {self._fn!r}>"


def _with_results(leaves: list[Any], structure: Structure, results: Sequence[Any]) -> Any:
    """Fills in the traced leaves. Any others, such as a string in `aux`, stay as they are."""
    remaining = iter(results)
    return unflatten(
        structure, [next(remaining) if isinstance(leaf, Tracer) else leaf for leaf in leaves]
    )


def _require_floats(fn: Function, arguments: Arguments, positions: Sequence[int]) -> None:
    for position in positions:
        leaves = flatten(arguments.args[position])[0]
        if position not in arguments.structures:
            reason = "known at compile time. Choose another with `argnums`."
        elif leaves and not any(map(is_float, leaves)):
            kind = getattr(leaves[0], "dtype", type(leaves[0]).__name__)
            reason = f"of type {kind}. Convert it to floats, or choose another with `argnums`."
        else:
            continue
        name = parameter_names(fn, position + 1)[position]
        raise Error(f"cannot differentiate by `{name}`, which is {reason}")


def _scalar(result: Any, has_aux: bool) -> Any:
    is_sequence = isinstance(result, tuple | list)
    if has_aux and not (is_sequence and len(result) == 2):
        raise Error(
            "with `has_aux`, the function must return a pair: its scalar, and anything else"
        )
    value = result[0] if has_aux else result
    if not is_float(value) or getattr(value, "shape", ()) != ():
        hint = "Sum it, or use `gl.vjp`." if is_float(value) else "Return a float, such as a loss."
        hint = "Pass `has_aux=True`." if is_sequence and not has_aux else hint
        problem = f"the function returns {quoted(value)}"
        raise Error(f"`grad` needs a float scalar, but {problem}\n{hint}")
    return value
