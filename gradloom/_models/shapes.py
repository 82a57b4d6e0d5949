"""Shape arithmetic, which is evaluated while tracing.

In an importer a tensor is traced, or else known: a small NumPy array, such as a shape or a weight,
or a `SizeTensor` if sizes in it vary.
`ops` is the library, except that a few ops keep known tensors known. Python's operators do too.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradloom import ops as library
from gradloom._models import size_tensors
from gradloom._models.size_tensors import NoSize, SizeTensor, tensor_of
from gradloom._native.calls import run_graph
from gradloom._tracing.trace import current_trace
from gradloom._tracing.tracer import Tracer
from gradloom._values.arrays import widened
from gradloom._values.sizes import SymbolicSize, UnknownSize
from gradloom._values.spec import dtype_name
from gradloom._values.trees import flatten
from gradloom.compiler.ir.dtypes import DTYPE_NAMES
from gradloom.compiler.ir.graph import Graph
from gradloom.compiler.ir.sizes import undecided
from gradloom.compiler.ir.traversal import needed_by
from gradloom.compiler.passes.prune import prune
from gradloom.dsl.diagnostics import Error

Tensor = Any  # a Tracer or a NumPy array

MOST_KNOWN = 256  # elements. Work on a larger array goes into the graph, where shapes share it.


def as_tensor(name: str, value: Any) -> Tensor:
    """It is wide in every respect. The compiler stores it narrow if all its values are."""
    if not isinstance(value, Tracer) and (value := np.asarray(value)).size <= MOST_KNOWN:
        return widened(value)
    traced = value if isinstance(value, Tracer) else current_trace().run_time_value(name, value)
    return traced._widened()


def shape_of(x: Tensor) -> Tensor:
    return tensor_of(x.shape)


def is_known(x: Tensor) -> bool:
    return isinstance(x, SizeTensor) or not isinstance(x, Tracer)


def is_few(count: Any) -> bool:
    """Whether a tensor of so many elements can be known."""
    return isinstance(count, int) and count <= MOST_KNOWN


def subscripted(x: Tensor, key: tuple[Any, ...]) -> Tensor:
    """`x[key]`, where NumPy would refuse a size that varies."""
    parts = [(k.start, k.stop, k.step) if isinstance(k, slice) else (k,) for k in key]
    if not isinstance(x, Tracer) and any(
        isinstance(n, SymbolicSize) for part in parts for n in part
    ):
        x = current_trace().run_time_value("known", x)
    return x[key]


def is_constant(x: Tensor) -> bool:
    """Whether it is known, or one of the file's own weights."""
    if not isinstance(x, Tracer):
        return True
    tensor = current_trace().tensor("weight", x)
    return any(tensor in builder.constants for builder in current_trace().builders)


def constant_value(x: Tensor) -> NDArray[Any]:
    """The values of a tensor that depends on weights and shapes alone. Some may be sizes."""
    if is_known(x):
        return x.values() if isinstance(x, SizeTensor) else np.asarray(x)
    builders, tensor = current_trace().builders, current_trace().tensor("value", x)
    constants = ChainMap(*(builder.constants for builder in builders))
    if tensor in constants:
        return constants[tensor]
    nodes = [node for builder in builders for node in builder.nodes]
    needed = needed_by(nodes, [tensor]).keys()
    if any(not needed.isdisjoint(builder.inputs) for builder in builders):
        raise Error("a shape or a branch depends on values that are known only at run time")
    nodes = [node for node in nodes if not needed.isdisjoint(node.writes)]
    graph = Graph((), tuple(nodes), (tensor,), {t: constants[t] for t in needed if t in constants})
    if dims := [dim for stage in prune(graph).stages for dim in stage.dims]:
        raise Error(
            f"a shape or a branch is computed from a size that varies: {undecided(dims)}\n"
            "Gradloom follows sums, products, comparisons, and divisions that round to an integer."
        )
    return np.asarray(run_graph(graph, [])[0])


def _cast(x: NDArray[Any], dtype: Any) -> NDArray[Any]:
    to = DTYPE_NAMES[dtype_name(dtype) or dtype]
    return np.array(list(map(to.convert, x.ravel().tolist())), to.wide.numpy).reshape(x.shape)


def _gather(x: NDArray[Any], indices: NDArray[Any], axis: int = 0) -> NDArray[Any] | None:
    return np.take(x, indices, axis) if np.all((indices >= 0) & (indices < x.shape[axis])) else None


def _reduction(ufunc: np.ufunc) -> Callable[..., Any]:
    def reduce(x: NDArray[Any], axis: Any = None, keep_dims: bool = False) -> Any:
        axes = tuple(axis) if isinstance(axis, list) else axis
        return ufunc.reduce(x, axes, x.dtype, keepdims=keep_dims) if x.dtype.kind == "i" else None

    return reduce


_REDUCTIONS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
_ON_BITS = ("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "left_shift", "right_shift")
# Each takes what the library's op takes, and may give None to leave the call to that.
_MOVES: dict[str, Callable[..., Any]] = {
    "gather": _gather,
    "reshape": lambda x, shape: x.reshape(shape),
    "expand_dims": lambda x, axis=0: np.expand_dims(x, axis),
    "squeeze": lambda x, axis=None: x.squeeze(tuple(axis) if isinstance(axis, list) else axis),
    "transpose": lambda x, perm=None: x.transpose(perm),
    "broadcast_to": lambda x, shape: np.broadcast_to(x, shape),
    "concat": lambda tensors, axis=0: np.concatenate(tensors, axis),
    "stack": lambda tensors, axis=0: np.stack(tensors, axis),
}
_ON_ARRAYS: dict[str, Callable[..., Any]] = {
    **_MOVES,
    **{name: _reduction(getattr(np, ufunc)) for name, ufunc in _REDUCTIONS.items()},
    **{name: getattr(np, name) for name in ("maximum", "minimum", "abs", "sign", "floor", "ceil")},
    **{name: getattr(np, name) for name in _ON_BITS},
    "cast": _cast,
    "where": lambda condition, a, b: np.where(condition, a, b),
    "sqrt": lambda x: np.sqrt(x) if x.dtype.kind == "f" else None,
}


def _moving_sizes(move: Callable[..., Any], x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if any(isinstance(arg, Tracer) for arg in args):
        raise NoSize
    return size_tensors.rearranged(lambda elements: move(elements, *args, **kwargs), x)


_ON_SIZES: dict[str, Callable[..., Any]] = {
    **{name: partial(_moving_sizes, move) for name, move in _MOVES.items()},
    **{name: partial(size_tensors.reduced, ufunc) for name, ufunc in _REDUCTIONS.items()},
    **{name: partial(size_tensors.elementwise, name) for name in size_tensors.ELEMENTWISE},
    "cast": size_tensors.cast,
}


def _on_known(name: str, args: Any, kwargs: Any) -> Tensor | None:
    """On None the library says what is wrong, or takes what NumPy does not."""
    leaves = flatten(args)[0]
    if not all(map(is_known, leaves)):
        return None
    table = _ON_SIZES if any(isinstance(x, SizeTensor) for x in leaves) else _ON_ARRAYS
    try:
        result = table[name](*args, **kwargs)
    except (AttributeError, LookupError, NoSize, TypeError, UnknownSize, ValueError):
        return None
    if result is None or isinstance(result, SizeTensor):
        return result
    result = np.asarray(result)
    return result if is_few(result.size) and result.dtype != object else None


class _Ops:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if name in _ON_ARRAYS and (result := _on_known(name, args, kwargs)) is not None:
                return result
            return getattr(library, name)(*args, **kwargs)  # parsed only if a model uses it

        return call


ops = _Ops()
