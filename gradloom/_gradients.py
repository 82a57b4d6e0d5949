"""`vjp`, `grad` and `value_and_grad`.

Inside a trace they add to its graph. Outside, each call traces the function again, so that it
sees what the function closes over as it is now, and reuses the machine code of an equal graph.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from types import MethodType
from typing import Any

import numpy as np

from gradloom._arrays import Argument, Spec, as_argument
from gradloom._native import ready_to_run, run_graph
from gradloom._parameters import (
    Function,
    as_positions,
    function_name,
    parameter_names,
    require_function,
    static_positions,
)
from gradloom._pickling import picklable
from gradloom._progress import compiling, enter_phase
from gradloom._quoting import quoted
from gradloom._tracing import Trace, Tracer, active_trace
from gradloom._trees import Structure, flatten, leaf_names, leaves_like, unflatten
from gradloom._variants import recompilations_of
from gradloom.compiler.autodiff.partition import partition
from gradloom.compiler.autodiff.reverse import differentiate
from gradloom.compiler.frontend.values import Array, as_array
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.graph import Graph
from gradloom.compiler.pipeline import SIMPLIFYING_PASSES, run_passes
from gradloom.dsl.diagnostics import Error

Pullback = Callable[[Any], tuple[Any, ...]]


def is_float(leaf: Any) -> bool:
    if isinstance(leaf, float):
        return True
    return "float" in str(getattr(leaf, "dtype", ""))


class Arguments:
    """The arguments of a function, and those of their leaves that it is differentiated by."""

    def __init__(self, fn: Function, args: Sequence[Any], positions: Collection[int]) -> None:
        static = {k + len(args) if k < 0 else k for k in static_positions(fn)}
        self.args, self.structures = list(args), {}
        self.leaves: list[Any] = []
        self.chosen: dict[int, str] = {}  # the names of the float leaves, by their place
        for position, name in enumerate(parameter_names(fn, len(args))[: len(args)]):
            if position in positions and position not in static:
                leaves, self.structures[position] = flatten(args[position])
                for leaf, label in zip(leaves, leaf_names(self.structures[position], name)):
                    if is_float(leaf):
                        self.chosen[len(self.leaves)] = label
                    self.leaves.append(leaf)

    @property
    def values(self) -> list[Any]:
        return [self.leaves[place] for place in self.chosen]

    def with_values(self, values: Sequence[Any]) -> list[Any]:
        return self._rebuilt(values, self.leaves, self.args)

    def gradients(self, values: Sequence[Any]) -> list[Any]:
        return self._rebuilt(values, [None] * len(self.leaves), [None] * len(self.args))

    def _rebuilt(self, values: Sequence[Any], leaves: list[Any], args: list[Any]) -> list[Any]:
        new = dict(zip(self.chosen, values, strict=True))
        remaining = (new.get(place, leaf) for place, leaf in enumerate(leaves))
        return [
            unflatten(self.structures[position], remaining) if position in self.structures else arg
            for position, arg in enumerate(args)
        ]

    def as_inputs(self, trace: Trace) -> list[Argument]:
        """Turns the chosen leaves into inputs of a new trace. Returns what to feed them."""
        feed = list(map(as_argument, self.chosen.values(), self.values))
        for (place, name), argument in zip(self.chosen.items(), feed):
            self.leaves[place] = trace.input(name, argument)
        return feed


class Recording:
    """A call of a function inside a trace, which can be differentiated any number of times."""

    def __init__(self, trace: Trace, fn: Function, arguments: Arguments) -> None:
        self.trace, builder = trace, trace.builder
        # Copies keep an argument apart from the same array in another argument, or in a closure.
        self.sources = [
            as_array(trace.value(name, leaf)).copy(builder, name)
            for name, leaf in zip(arguments.chosen.values(), arguments.values)
        ]
        start = len(builder.nodes)
        self.result = fn(*arguments.with_values([trace.tracer(source) for source in self.sources]))
        self.nodes = builder.nodes[start:]

    def pull(self, seeds: Sequence[tuple[Any, Any]]) -> list[Tracer]:
        """Takes pairs of an output and its cotangent."""
        trace, pairs = self.trace, []
        trace.require_active()
        for output, cotangent in seeds:
            if is_float(output) and cotangent is not None:
                tensor = as_array(trace.value("result", output)).store(trace.builder, "t").stored
                pairs.append((tensor, _cotangent(trace, tensor, cotangent)))
        sources = [source.stored for source in self.sources]
        gradients = differentiate(trace.builder, self.nodes, sources, pairs)
        return [trace.tracer(Array.of(g, s.is_weak)) for g, s in zip(gradients, self.sources)]


def _cotangent(trace: Trace, output: Tensor, cotangent: Any) -> Tensor:
    array = as_array(trace.value("cotangent", cotangent))
    _check_cotangent(output.shape, array.shape)
    return array.to(output.dtype).store(trace.builder, f"{output.name}.grad").stored


def _check_cotangent(expected: tuple[int, ...], actual: tuple[int, ...]) -> None:
    if expected != actual:
        shapes = f"{list(expected)}, but has the shape {list(actual)}"
        raise Error(f"a cotangent must have the shape of its output, {shapes}")


def vjp(fn: Function, *args: Any) -> tuple[Any, Pullback]:
    """Returns `fn(*args)` and its pullback.

    The pullback takes a cotangent like the result, and returns a tuple with the gradient of each
    argument: None for integers and attributes.
    """
    require_function("vjp", fn)
    arguments = Arguments(fn, args, range(len(args)))
    if (trace := active_trace.get()) is None:
        return _eager_vjp(fn, arguments)
    recording = Recording(trace, fn, arguments)
    outputs, structure = flatten(recording.result)

    def pull(cotangent: Any) -> tuple[Any, ...]:
        seeds = zip(outputs, leaves_like(structure, cotangent, "the cotangent"))
        return tuple(arguments.gradients(recording.pull(list(seeds))))

    return recording.result, _pullback(pull)


def _eager_vjp(fn: Function, arguments: Arguments) -> tuple[Any, Pullback]:
    """The pullback keeps its own copies of what it needs, so later changes cannot reach it."""
    name = f"vjp({function_name(fn)})"
    with compiling(name), Trace().active() as trace:
        feed = arguments.as_inputs(trace)
        recording = Recording(trace, fn, arguments)
        leaves, structure = flatten(recording.result)
        outputs = list(map(trace.output, leaf_names(structure, "result"), leaves))
        specs = [Spec(t.shape, t.dtype.numpy) if t.dtype.is_float else None for t in outputs]
        seeds = [
            (leaf, trace.input("cotangent", spec)) for leaf, spec in zip(leaves, specs) if spec
        ]
        gradients = [trace.output("gradient", gradient) for gradient in recording.pull(seeds)]
        enter_phase("simplifying")
        graph = run_passes(trace.builder.finish([*outputs, *gradients]), SIMPLIFYING_PASSES)
        forward, backward = partition(graph, len(outputs), len(seeds))
        run_forward = ready_to_run(forward, feed, name, recompilations_of(fn))
    results = run_forward()
    saved = results[len(outputs) :]

    def pull(cotangent: Any) -> tuple[Any, ...]:
        given = leaves_like(structure, cotangent, "the cotangent")
        cotangents = [
            np.zeros(spec.shape, spec.dtype) if value is None else value
            for spec, value in zip(specs, given)
            if spec
        ]
        return tuple(arguments.gradients(_run_backward(backward, saved, cotangents, name)))

    return unflatten(structure, results), _pullback(pull)


def _pullback(pull: Pullback) -> Pullback:
    def pullback(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        if len(args) + len(kwargs) != 1 or kwargs.keys() - {"cotangent"}:
            raise Error(
                "a pullback takes one argument, `cotangent`, with the structure of the result\n"
                "For several results, pass a tuple: `pull((da, db))`."
            )
        return pull(*args, **kwargs)

    return pullback


def _run_backward(
    backward: Graph, saved: Sequence[Any], cotangents: Sequence[Any], name: str
) -> Sequence[Any]:
    """At once, or as a part of the trace that the pullback is called in."""
    pairs = list(zip(backward.inputs[len(saved) :], cotangents))
    if (trace := active_trace.get()) is None:
        return run_graph(backward, [*saved, *(_concrete_cotangent(*pair) for pair in pairs)], name)
    inputs = [trace.output("saved", array) for array in saved]
    inputs += [_cotangent(trace, *pair) for pair in pairs]
    return [trace.tracer(Array.of(tensor)) for tensor in trace.builder.splice(backward, inputs)]


def _concrete_cotangent(output: Tensor, cotangent: Any) -> Argument:
    argument = as_argument("cotangent", cotangent)
    if isinstance(argument, Spec):
        return argument  # running it says why it cannot run
    array = np.asarray(argument, output.dtype.numpy)
    _check_cotangent(output.shape, array.shape)
    return array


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
            raise Error(
                f"`argnums` is {self._argnums}, but the call has {len(args)} positional arguments"
            )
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
        with compiling(name), Trace().active() as trace:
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

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (picklable(self._fn), self._argnums, self._has_aux, self._with_value)

    def __repr__(self) -> str:
        return f"<{'value_and_grad' if self._with_value else 'grad'} of {self._fn!r}>"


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
