"""`checkpoint`: trades time for memory in a gradient."""

from __future__ import annotations

from typing import Any

from gradloom._api.transforms import Transformed
from gradloom._tracing.functions import trace_within
from gradloom._tracing.parameters import Function
from gradloom._tracing.trace import active_trace


def checkpoint(fn: Function) -> Function:
    """The same function, whose gradient computes its intermediates again rather than keep them."""
    return _Checkpoint(checkpoint, fn)


class _Checkpoint(Transformed):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (trace := active_trace.get()) is None:
            return self._fn(*args, **kwargs)
        traced = trace_within(trace, lambda: self._fn(*args, **kwargs), ())
        outputs = zip(traced.tracers, trace.builder.call(traced.graph, ()))
        return traced.result([trace.tracer(own._array.like(tensor)) for own, tensor in outputs])
