"""`check_grads`: compares gradients with finite differences."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradloom._arrays import Spec, as_argument
from gradloom._gradients import Arguments, Function, is_float, vjp
from gradloom._lowered import NativeCall, compile_graph
from gradloom._tracing import Trace
from gradloom._trees import flatten
from gradloom.compiler.passes.prune import prune
from gradloom.compiler.passes.widen import widen
from gradloom.dsl.diagnostics import Error

Floats = NDArray[np.float64]

_STEP = 1e-6
_TOLERANCE = 1e-5
_MOST_ELEMENTS = 64  # of a larger input, this many are tried alone, and then all of them together


def check_grads(fn: Function, args: Sequence[Any], order: int = 1) -> None:
    """Raises Error, naming the input and the element, unless `fn`'s gradients are right.

    They are compared with finite differences, with all f32 arithmetic widened to f64. At a kink,
    any slope between those of its two sides is accepted. Python numbers beside arrays stay fixed.
    """
    if not isinstance(args, list | tuple):
        raise Error("check_grads: `args` must be a tuple of the arguments, such as `(x,)`")
    if not isinstance(order, int) or order < 1:
        raise Error(f"check_grads: `order` must be 1 or more, got {order!r}")
    arguments = Arguments(fn, args, range(len(args)))
    arrays = {
        k: name for k, name in arguments.chosen.items() if type(arguments.leaves[k]) is not float
    }
    arguments.chosen = arrays or arguments.chosen
    if not arguments.chosen:
        raise Error("check_grads: no argument holds floats, so there is no gradient to check")

    def flat(*values: Any) -> list[Any]:
        return list(filter(is_float, flatten(fn(*arguments.with_values(values)))[0]))

    names = list(arguments.chosen.values())
    values = [np.asarray(as_argument(name, v)) for name, v in zip(names, arguments.values)]
    specs = [Spec(value.shape, value.dtype) for value in values]
    point = [value.astype(np.float64) for value in values]
    random = np.random.default_rng(0)
    function: Function = flat
    call, results = _compile(function, specs)
    for current in range(1, order + 1):
        cotangents = [np.asarray(random.standard_normal(result.shape)) for result in results]
        function, specs = _pulled_back(function, len(specs)), [*specs, *results]
        gradient_call, gradient_specs = _compile(function, specs)
        gradients = gradient_call(*point, *cotangents)
        for position, name in enumerate(names):
            if fault := _compare(call, point, cotangents, position, gradients[position], random):
                subject = f"{getattr(fn, '__name__', 'the function')}: the gradient"
                suffix = f" of order {current}" if current > 1 else ""
                raise Error(f"{subject}{suffix} is wrong for `{name}{fault}")
        names += [f"cotangent {k}" for k in range(len(results))]
        call, results, point = gradient_call, gradient_specs, [*point, *cotangents]


def _pulled_back(fn: Function, count: int) -> Function:
    """Takes the arguments and then the cotangents, and returns the gradients."""
    return lambda *values: list(vjp(fn, *values[:count])[1](values[count:]))


def _compile(fn: Function, specs: Sequence[Spec]) -> tuple[NativeCall, list[Spec]]:
    """The code is widened. The types of its results are those before widening."""
    with Trace().active() as trace:
        results = fn(*(trace.input("x", spec) for spec in specs))
        outputs = [trace.output("result", result) for result in results]
    call = compile_graph(widen(prune(trace.builder.finish(outputs))), [False] * len(specs))
    return call, [Spec(tensor.shape, tensor.dtype.numpy) for tensor in outputs]


def _compare(
    call: NativeCall,
    point: Sequence[Floats],
    cotangents: Sequence[Floats],
    position: int,
    gradient: Floats,
    random: np.random.Generator,
) -> str | None:
    """Describes the first disagreement in the gradient of one input."""
    x, centre = point[position], call(*point)
    largest = max((np.abs(y[np.isfinite(y)]).max(initial=0) for y in centre), default=0)

    def slope(step: float, direction: Floats) -> float:
        moved = call(*point[:position], np.asarray(x + step * direction), *point[position + 1 :])
        with np.errstate(invalid="ignore"):
            changes = (np.where(a == b, 0, a - b) for a, b in zip(moved, centre))
            return sum(float((change * dy).sum()) for change, dy in zip(changes, cotangents)) / step

    def disagreement(direction: Floats) -> str | None:
        used = direction != 0
        step = _STEP * max(1.0, float(np.abs(x[used]).max()))
        low, high = sorted((slope(-step, direction), slope(step, direction)))
        claimed = float((gradient[used] * direction[used]).sum())
        noise = 1e-14 * largest / step * np.sqrt(used.sum())
        slack = _TOLERANCE * abs(claimed) + noise + 1e-9
        if np.isfinite(claimed) and low - slack <= claimed <= high + slack:
            return None
        return f"it is {claimed:.6g}, but finite differences give {(low + high) / 2:.6g}"

    return next(_faults(x.shape, disagreement, random), None)


def _faults(
    shape: tuple[int, ...],
    disagreement: Callable[[Floats], str | None],
    random: np.random.Generator,
) -> Iterator[str]:
    size = int(np.prod(shape))
    weights = random.uniform(0.5, 1, size) * random.choice([-1, 1], size)

    def along(elements: Sequence[int]) -> str | None:
        direction = np.zeros(size)
        direction[elements] = weights[elements] if len(elements) > 1 else 1
        return disagreement(direction.reshape(shape))

    def narrowed(elements: range) -> Iterator[int]:
        """Halves a disagreement down to one element."""
        while len(elements) > 1:
            halves = elements[: len(elements) // 2], elements[len(elements) // 2 :]
            elements = next((half for half in halves if along(half)), range(0))
        yield from elements

    sample = sorted(map(int, random.choice(size, min(size, _MOST_ELEMENTS), replace=False)))
    suspects = narrowed(range(size)) if size > _MOST_ELEMENTS else iter(())
    for element in (*sample, *suspects):
        if fault := along([element]):
            subscripts = [int(i) for i in np.unravel_index(element, shape)]
            yield f"{subscripts or ''}`: {fault}"
