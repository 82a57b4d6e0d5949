"""What callers pass in, as the arrays, numbers and attributes that compiled code takes."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gradloom._foreign_arrays import SUPPORTED_TYPES, read_array, unsupported_type
from gradloom._quoting import quoted
from gradloom._trees import flatten
from gradloom.compiler.ir.dtypes import DTYPE_NAMES, I32, I64
from gradloom.dsl.diagnostics import Error
from gradloom.dsl.limits import LONGEST_LIST

Number = bool | int | float
_LOSSLESS = {
    **{name: name for name in ("float32", "float64", "int32", "int64", "bool")},
    **dict.fromkeys(["int8", "int16", "uint8", "uint16"], "int32"),
    **dict.fromkeys(["uint32", "uint64"], "int64"),
    "float16": "float32",
}
_PLAIN = frozenset(dtype.numpy for dtype in DTYPE_NAMES.values())
_MOST_ELEMENTS = 1 << 60  # their bytes can still be counted in 64 bits
_EXACT_KEYS = frozenset([int, bool, str, type(None)])


@dataclass(frozen=True, init=False)
class Spec:
    """The shape and type of an array, which is all that `lower` needs."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __init__(self, shape: Iterable[int], dtype: DTypeLike = "float32") -> None:
        try:
            sizes = tuple(map(operator.index, shape))
        except TypeError:
            problem = f"must be a sequence of integers, got {quoted(shape)}"
            raise Error(f"Spec: `shape` {problem}") from None
        if any(size < 0 for size in sizes):
            raise Error(f"Spec: `shape` cannot have a negative size, got {quoted(sizes)}")
        if math.prod(size or 1 for size in sizes) > _MOST_ELEMENTS:
            raise Error(f"Spec: no array can be as large as {quoted(sizes)}")
        name = _dtype_name(dtype) or dtype
        if not isinstance(name, str) or name not in DTYPE_NAMES:
            raise Error(f"Spec: `dtype` must be one of {SUPPORTED_TYPES}; got {quoted(dtype)}")
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "dtype", DTYPE_NAMES[name].numpy)


Argument = NDArray[Any] | Number | Spec


def as_argument(name: str, value: Any) -> Argument:
    """A plain array in a supported type, copied only if it is not one already, or a number."""
    if type(value) is np.ndarray:
        if value.dtype in _PLAIN and value.flags.c_contiguous and value.flags.aligned:
            return value
    elif type(value) is int:
        if I32.lowest <= value <= I32.highest:
            return value
        if not I64.lowest <= value <= I64.highest:
            raise Error(f"`{name}` is an integer of more than 64 bits. Pass it as a float.")
    elif type(value) is float or type(value) is bool or type(value) is Spec:
        return value
    return _as_array(name, value)


def _as_array(name: str, value: Any) -> NDArray[Any]:
    array = read_array(name, value)
    is_list = isinstance(value, list | tuple)
    items = flatten(value)[0] if is_list else [value]
    if any(isinstance(x, np.ndarray) and hasattr(x, "mask") and np.ma.is_masked(x) for x in items):
        raise Error(f"`{name}` has masked elements. Fill them first, with `.filled(value)`.")
    if array.dtype.kind == "f" and items and all(isinstance(x, int) for x in items):
        raise Error(f"`{name}` holds an integer that int64 cannot. Pass it as a float.")
    if array.dtype.name not in _LOSSLESS:
        if not (hasattr(value, "dtype") or array.dtype.kind == "c"):
            raise Error(f"`{name}` must be an array or a number, got {quoted(value)}")
        raise Error(f"`{name}` {unsupported_type(array.dtype)}")
    if array.dtype.name == "uint64" and array.size and array.max() > I64.highest:
        raise Error(f"`{name}` is uint64, and int64 cannot hold its value {array.max()}")
    array = np.require(array, _LOSSLESS[array.dtype.name], ["C", "A", "E"])
    if is_list and all(type(x) in (bool, int, float) for x in items):
        return _narrowed(array)
    return array


def _narrowed(array: NDArray[Any]) -> NDArray[Any]:
    """Lists of Python numbers take 32 bits, as single ones do, unless that would overflow."""
    if array.dtype == np.bool_:
        return array
    with np.errstate(over="ignore"):
        narrow = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
    fits = np.isinf(narrow) == np.isinf(array) if array.dtype.kind == "f" else narrow == array
    return narrow if fits.all() else array


def kind_of(argument: Argument) -> object:
    """Arguments of one kind can share compiled code."""
    if isinstance(argument, np.ndarray | Spec):
        return argument.shape, argument.dtype, type(argument)
    return type(argument)


def as_attribute(name: str, value: Any) -> Any:
    """A compile-time value, in the plain Python types that the language has."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, list | tuple | range):
        if value[LONGEST_LIST:]:  # `len` overflows on a huge range
            raise Error(f"`{name}` may hold {LONGEST_LIST} items at most. Pass data as a tensor.")
        return [as_attribute(name, item) for item in value]
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuU":
        return as_attribute(name, value.tolist())
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "f":
        return value.astype(np.float64).tolist()
    if isinstance(value, int) and I64.lowest <= value <= I64.highest:
        return int(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, str):
        return str.__str__(value)  # of an enum, its value
    if dtype := _dtype_name(value):
        return dtype
    raise Error(
        f"`{name}` must be a 64-bit number, a bool, a string, None or a list; got {quoted(value)}"
    )


def _dtype_name(value: Any) -> str | None:
    if isinstance(value, np.dtype):
        return str(value.name)
    if isinstance(value, type) and value in (bool, int, float, *np.sctypeDict.values()):
        return str(np.dtype(value).name)
    return None


def frozen(value: Any) -> object:
    """A key for a compile-time value. It tells 1 from 1.0 and True, and 0.0 from -0.0."""
    kind = type(value)
    if kind in _EXACT_KEYS:
        return kind, value
    if isinstance(value, (list, tuple)):
        return kind, *map(frozen, value)
    if isinstance(value, dict):
        return kind, *map(frozen, value.items())
    return kind, repr(value) if isinstance(value, (float, np.floating)) else value
