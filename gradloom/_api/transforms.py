"""What the transforms share. Each is written for use inside a trace, where it adds to the graph.

Outside, each call is traced afresh, so that it sees what the function closes over as it is now,
and it reuses the machine code of an equal graph.
"""

from __future__ import annotations

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import MethodType
from typing import Any

from gradloom._api.pickling import picklable
from gradloom._native.calls import ready_to_run
from gradloom._native.size_advice import WrittenCall
from gradloom._native.variants import recompilations_of
from gradloom._process.compiling import compiling
from gradloom._process.stack import within_stack
from gradloom._tracing.arguments import Arguments, Leaves
from gradloom._tracing.functions import as_outputs, trace_within
from gradloom._tracing.parameters import Function, function_name, require_function, static_positions
from gradloom._tracing.trace import active_trace
from gradloom._tracing.tracer import Tracer
from gradloom._values.arrays import as_call_argument
from gradloom._values.trees import flatten, tree_map
from gradloom.dsl.diagnostics import Error


class Transformed(ABC):
    """A class and not a closure, so that it pickles."""

    def __init__(self, transform: Function, fn: Function, *options: Any) -> None:
        require_function(transform.__name__, fn)
        functools.update_wrapper(self, fn, updated=())
        self._transform, self._fn, self._options = transform, fn, options
        self._static_positions = static_positions(fn)

    @abstractmethod
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    def _evaluate(self, body: Callable[[Leaves], Any], arguments: Arguments, leaves: Leaves) -> Any:
        def of_values(*values: Any) -> Any:
            return body(dict(zip(leaves, values)))

        def written() -> WrittenCall:
            return _written(arguments, f"gl.jit({self._source()})")

        inputs = arguments.named(leaves)
        return evaluate(self._transform.__name__, self._fn, of_values, inputs, written)

    def _source(self) -> str:
        """The Python that makes it."""
        _, *parameters = inspect.signature(self._transform).parameters.values()
        inner = self._fn._source() if isinstance(self._fn, Transformed) else function_name(self._fn)
        inner = "f" if inner == "<lambda>" else inner
        options = (
            f"{p.name}={o!r}"
            for p, o in zip(parameters, self._options)
            if repr(o) != repr(p.default)
        )
        return f"gl.{self._transform.__name__}({', '.join([inner, *options])})"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._transform, (picklable(self._fn), *self._options)

    def __repr__(self) -> str:
        return f"<{self._transform.__name__} of {self._fn!r}>"


def evaluate(
    transform: str,
    fn: Function,
    body: Function,
    inputs: Sequence[tuple[str, Any]],
    written: Callable[[], WrittenCall],
) -> Any:
    """Calls `body` on the inputs: in the active trace, or else as a program of its own."""
    if active_trace.get():
        return body(*(value for _, value in inputs))

    def settled(leaf: Any) -> Any:
        return as_outputs(leaf) if isinstance(leaf, Tracer) else leaf

    name = f"{transform}({function_name(fn)})"
    inputs = [(label, as_call_argument(label, value)) for label, value in inputs]
    with within_stack(name), compiling(name):
        traced = trace_within(None, lambda *xs: tree_map(settled, body(*xs)), inputs)
        feed = [value for _, value in inputs]
        run = ready_to_run(traced.graph, feed, name, recompilations_of(fn), written)
    return traced.result(run())


def written_in_step(transform: str, arguments: Arguments) -> WrittenCall:
    """For a transform that gives no function to `jit`."""
    return _written(arguments, "gl.jit(step)", f"step is your function that calls gl.{transform}")


def _written(arguments: Arguments, function: str, remark: str = "") -> WrittenCall:
    """For a warning that shows how to lower `function` instead."""
    trees = arguments.trees | dict.fromkeys(arguments.static)
    for key, tree in arguments.static.items():  # what a transform holds still may be arrays too
        with suppress(Error, RecursionError):  # or an object that is no tree
            flatten(tree)
            trees[key] = tree
    return WrittenCall(function, arguments.labels, trees, remark=remark)
