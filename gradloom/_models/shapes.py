"""Shape arithmetic, which is evaluated while tracing.

In an importer a tensor is traced, or else known: a small NumPy array, such as a shape or a weight.
`ops` is the library, except that a few ops keep known tensors known. Python's operators do too.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradloom import ops as library
from gradloom._native.calls import run_graph
from gradloom._tracing.trace import Tracer, current_trace
from gradloom._values.trees import flatten
from gradloom.compiler.ir.dtypes import DTYPE_NAMES
from gradloom.compiler.ir.graph import Graph
from gradloom.compiler.ir.traversal import needed_by
from gradloom.dsl.diagnostics import Error

Tensor = Any  # a Tracer or a NumPy array

MOST_KNOWN = 256  # elements. Work on a larger array goes into the graph, where shapes share it.


def as_tensor(name: str, value: Any) -> Tensor:
    if isinstance(value, Tracer) or (value := np.asarray(value)).size <= MOST_KNOWN:
        return value
    return current_trace().run_time_value(name, value)


def shape_of(x: Tensor) -> NDArray[np.int64]:
    return np.array(x.shape, np.int64)


def is_constant(x: Tensor) -> bool:
    """Whether it is known, or one of the file's own weights."""
    trace = current_trace()
    return not isinstance(x, Tracer) or trace.tensor("weight", x) in trace.builder.constants


def known(x: Tensor) -> NDArray[Any]:
    """The values of a tensor that depends on weights and shapes alone."""
    if not isinstance(x, Tracer):
        return np.asarray(x)
    builder, tensor = current_trace().builder, current_trace().tensor("value", x)
    if tensor in builder.constants:
        return builder.constants[tensor]
    if not needed_by(builder.nodes, [tensor]).keys().isdisjoint(builder.finish([tensor]).inputs):
        raise Error("a shape or a branch depends on values that are known only at run time")
    return np.asarray(
        run_graph(Graph((), tuple(builder.nodes), (tensor,), builder.constants), [])[0]
    )


def _cast(x: NDArray[Any], dtype: Any) -> NDArray[Any]:
    to = DTYPE_NAMES[np.dtype(dtype).name]
    return np.array(list(map(to.convert, x.ravel().tolist())), to.numpy).reshape(x.shape)


def _gather(x: NDArray[Any], indices: NDArray[Any], axis: int = 0) -> NDArray[Any] | None:
    return np.take(x, indices, axis) if np.all((indices >= 0) & (indices < x.shape[axis])) else None


def _reduction(ufunc: np.ufunc) -> Callable[..., Any]:
    def reduce(x: NDArray[Any], axis: Any = None, keep_dims: bool = False) -> Any:
        axes = tuple(axis) if isinstance(axis, list) else axis
        return ufunc.reduce(x, axes, x.dtype, keepdims=keep_dims) if x.dtype.kind == "i" else None

    return reduce


# Each takes what the library's op takes, and may give None to leave the call to that.
_ON_KNOWN: dict[str, Callable[..., Any]] = {
    "cast": _cast,
    "gather": _gather,
    "reshape": lambda x, shape: x.reshape(shape),
    "expand_dims": lambda x, axis=0: np.expand_dims(x, axis),
    "squeeze": lambda x, axis=None: x.squeeze(tuple(axis) if isinstance(axis, list) else axis),
    "transpose": lambda x, perm=None: x.transpose(perm),
    "broadcast_to": lambda x, shape: np.broadcast_to(x, shape),
    "concat": lambda tensors, axis=0: np.concatenate(tensors, axis),
    "stack": lambda tensors, axis=0: np.stack(tensors, axis),
    "where": lambda condition, a, b: np.where(condition, a, b),
    "sum": _reduction(np.add),
    "prod": _reduction(np.multiply),
    "max": _reduction(np.maximum),
    "min": _reduction(np.minimum),
    **{name: getattr(np, name) for name in ("maximum", "minimum", "abs", "sign", "floor", "ceil")},
    "sqrt": lambda x: np.sqrt(x) if x.dtype.kind == "f" else None,
}


class _Ops:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if name in _ON_KNOWN and not any(isinstance(x, Tracer) for x in flatten(args)[0]):
                try:
                    result = _ON_KNOWN[name](*args, **kwargs)
                except (AttributeError, LookupError, TypeError, ValueError):
                    result = None  # the library says what is wrong, or takes what NumPy does not
                if result is not None and np.size(result) <= MOST_KNOWN:
                    return np.asarray(result)
            return getattr(library, name)(*args, **kwargs)  # parsed only if a model uses it

        return call


ops = _Ops()
