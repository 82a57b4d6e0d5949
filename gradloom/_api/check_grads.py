"""`check_grads`: compares gradients with finite differences."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradloom._api.vjp import vjp
from gradloom._native.calls import NativeCall, are_numbers, compile_graph
from gradloom._tracing.arguments import Arguments
from gradloom._tracing.functions import trace_program
from gradloom._tracing.parameters import Function, require_function, static_keys
from gradloom._values.arrays import as_argument, is_float, widened
from gradloom._values.dataclass_nodes import registration_hint
from gradloom._values.quoting import quoted
from gradloom._values.spec import Spec
from gradloom._values.trees import flatten
from gradloom.compiler.ir.shapes import as_fixed
from gradloom.compiler.passes.in_f64 import in_f64
from gradloom.compiler.passes.prune import prune
from gradloom.dsl.diagnostics import Error

Floats = NDArray[np.float64]

HIGHEST_ORDER = 10  # each one about doubles the work

_STEP = 1e-6
_TOLERANCE = 1e-5
_SAMPLES = 64  # of a larger input, this many elements are tried at random,
_SEARCHES = 8  # and the worst one from each of this many blocks


def check_grads(fn: Function, args: Sequence[Any], order: int = 1) -> None:
    """Raises Error, naming the input and the element, unless `fn`'s gradients are right.

    They are compared with finite differences, with all f32 arithmetic widened to f64. At a kink,
    any slope between those of its two sides is accepted. Python numbers beside arrays stay fixed.
    """
    require_function("check_grads", fn)
    if not isinstance(args, list | tuple):
        raise Error("check_grads: `args` must be a tuple of the arguments, such as `(x,)`")
    if type(order) is not int or not 1 <= order <= HIGHEST_ORDER:
        problem = f"must be an int from 1 to {HIGHEST_ORDER}; got {quoted(order)}"
        raise Error(f"check_grads: `order` {problem}")
    function, names, values = _of_float_arrays(fn, args)
    title = getattr(fn, "__name__", "the function")
    specs = [Spec(value.shape, value.dtype) for value in values]
    point = [np.array(widened(value), np.float64) for value in values]
    random = np.random.default_rng(0)
    call, results = _compile(function, specs)
    if not results:
        raise Error(f"check_grads: {title} returns no floats, so there is no gradient to check")
    if any(np.isnan(result).any() for result in call(*point)):
        raise Error(f"check_grads: {title} returns NaN. Choose arguments inside its domain.")

    # Each order checks the gradient of the previous order's pullback.
    for current in range(1, order + 1):
        cotangents = [_weights(random, result.shape) for result in results]
        function, specs = _pulled_back(function, len(specs)), [*specs, *results]
        gradient_call, gradient_specs = _compile(function, specs)
        gradients = gradient_call(*point, *cotangents)
        for position, name in enumerate(names):
            probe = _Probe(call, point, cotangents, position, gradients[position])
            if fault := probe.first_fault(name, random):
                suffix = f" of order {current}" if current > 1 else ""
                raise Error(f"{title}: the gradient{suffix} is wrong for {fault}")
        names += [f"cotangent {k}" for k in range(len(results))]
        call, results, point = gradient_call, gradient_specs, [*point, *cotangents]


def _of_float_arrays(fn: Function, args: Sequence[Any]) -> tuple[Function, list[str], list[Floats]]:
    """`fn` as a function from float arrays to a list of them, with their names and values."""
    arguments = Arguments(fn, args, {}, static_keys(fn, len(args)))
    arrays = {place: leaf for place, leaf in arguments.floats.items() if type(leaf) is not float}
    if not (chosen := arrays or arguments.floats):
        problem = "no argument holds floats, so there is no gradient to check"
        raise Error(f"check_grads: {problem}{registration_hint(*arguments.leaves)}")

    def flat(*values: Any) -> list[Any]:
        return list(filter(is_float, flatten(arguments.call(dict(zip(chosen, values))))[0]))

    names = [arguments.names[place] for place in chosen]
    values = list(map(as_argument, names, chosen.values()))
    are_numbers(values)  # refuses a Spec
    return flat, names, list(map(np.asarray, values))


def _weights(random: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """Random, but never so near zero as to hide an element."""
    return np.asarray(random.uniform(0.5, 1, shape) * random.choice([-1, 1], shape))


def _pulled_back(fn: Function, count: int) -> Function:
    """Takes the arguments and then the cotangents, and returns the gradients."""
    return lambda *values: list(vjp(fn, *values[:count])[1](values[count:]))


def _compile(fn: Function, specs: Sequence[Spec]) -> tuple[NativeCall, list[Spec]]:
    """The code is widened. The types of its results are those before widening."""
    graph = trace_program("check_grads", fn, [("x", spec) for spec in specs]).graph
    call = compile_graph(in_f64(prune(graph)), [False] * len(specs), name="check_grads")
    return call, [Spec(as_fixed(tensor.shape), tensor.dtype.wide.numpy) for tensor in graph.outputs]


class _Probe:
    """Moves one input, and watches the sum of the results times their cotangents."""

    def __init__(
        self,
        call: NativeCall,
        point: Sequence[Floats],
        cotangents: Sequence[Floats],
        position: int,
        gradient: Floats,
    ) -> None:
        self.call, self.cotangents, self.gradient = call, cotangents, gradient.ravel()
        self.before, self.after = point[:position], point[position + 1 :]
        self.shape, self.x = point[position].shape, point[position].ravel()
        self.steps = _STEP * np.where(np.isfinite(self.x), np.maximum(1, np.abs(self.x)), 1)
        self.centre = call(*point)
        largest = max(np.abs(y[np.isfinite(y)]).max(initial=0) for y in self.centre)
        self.rounding = 1e-14 * largest

    def first_fault(self, name: str, random: np.random.Generator) -> str | None:
        with np.errstate(all="ignore"):
            for element in self._suspects(random):
                if disagreement := self._disagreement(element):
                    subscripts = [int(i) for i in np.unravel_index(element, self.shape)]
                    return f"`{name}{subscripts or ''}`: {disagreement}"
        return None

    def _suspects(self, random: np.random.Generator) -> Iterator[int]:
        size = self.x.size
        yield from np.sort(random.choice(size, min(size, _SAMPLES), replace=False))
        if size > _SAMPLES:
            moves = self.steps * _weights(random, (size,))
            for block in range(_SEARCHES):
                yield self._worst(size * block // _SEARCHES, size * (block + 1) // _SEARCHES, moves)

    def _worst(self, start: int, stop: int, moves: Floats) -> int:
        """Bisects towards the largest error. Central differences let a tiny one stand out."""

        def error(part: slice) -> float:
            measured = (self._change(part, moves[part]) - self._change(part, -moves[part])) / 2
            return abs(measured - float(np.sum(self.gradient[part] * moves[part])))

        while stop - start > 1:
            middle = (start + stop) // 2
            left, right = error(slice(start, middle)), error(slice(middle, stop))
            start, stop = (start, middle) if left > right or np.isnan(left) else (middle, stop)
        return start

    def _disagreement(self, element: int) -> str | None:
        part = slice(element, element + 1)
        step, claimed = self.steps[element], self.gradient[element]
        low, high = sorted(self._change(part, move) / move for move in (-step, step))
        slack = _TOLERANCE * abs(claimed) + self.rounding / step + 1e-9
        if np.isfinite(claimed) and low - slack <= claimed <= high + slack:
            return None
        text = f"it is {claimed:.6g}, but finite differences give {(low + high) / 2:.6g}"
        return text if np.isfinite(low + high) else f"{text}\nMove it away from the domain's edge."

    def _change(self, part: slice, move: Floats) -> float:
        x = self.x.copy()
        x[part] += move
        moved = self.call(*self.before, x.reshape(self.shape), *self.after)
        # Results that stay as they were add no rounding error, even if they are infinite.
        changes = (np.where(new == old, 0, new - old) for new, old in zip(moved, self.centre))
        return sum(float(np.sum(change * dy)) for change, dy in zip(changes, self.cotangents))
