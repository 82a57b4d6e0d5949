"""What callers pass in, as the arrays, numbers and attributes that compiled code takes."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gradloom.compiler.ir.dtypes import DTYPE_NAMES, I32
from gradloom.dsl.diagnostics import Error

Number = bool | int | float
_SUPPORTED = "float32, float64, int32, int64 and bool"
_LOSSLESS = {
    **{name: name for name in ("float32", "float64", "int32", "int64", "bool")},
    **dict.fromkeys(["int8", "int16", "uint8", "uint16"], "int32"),
    **dict.fromkeys(["uint32", "uint64"], "int64"),
    "float16": "float32",
}
_PLAIN = frozenset(dtype.numpy for dtype in DTYPE_NAMES.values())


@dataclass(frozen=True, init=False)
class Spec:
    """The shape and type of an array, which is all that `lower` needs."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __init__(self, shape: Iterable[int], dtype: DTypeLike = "float32") -> None:
        try:
            sizes = tuple(map(operator.index, shape))
        except TypeError:
            raise Error(f"Spec: `shape` must be a sequence of integers, got {shape!r}") from None
        if any(size < 0 for size in sizes):
            raise Error(f"Spec: `shape` cannot have a negative size, got {sizes}")
        name = as_attribute("dtype", dtype)
        if not isinstance(name, str) or name not in DTYPE_NAMES:
            raise Error(f"Spec: `dtype` must be one of {_SUPPORTED}; got {dtype!r}")
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "dtype", DTYPE_NAMES[name].numpy)


Argument = NDArray[Any] | Number | Spec


def as_argument(name: str, value: Any) -> Argument:
    """A plain array in a supported type, copied only if it is not one already, or a number."""
    if type(value) is np.ndarray and value.dtype in _PLAIN:
        flags = value.flags
        if flags.c_contiguous and flags.aligned:
            return value
    if type(value) in (bool, float, Spec) or (
        type(value) is int and I32.lowest <= value <= I32.highest
    ):
        return value  # type: ignore[no-any-return]
    return _as_array(name, value)


def _as_array(name: str, value: Any) -> NDArray[Any]:
    if np.ma.is_masked(value) if type(value).__module__.startswith("numpy.ma") else False:
        raise Error(f"`{name}` has masked elements. Fill them first, with `.filled(value)`.")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"`{name}` is not an array of numbers: {error}") from None
    if array.dtype.name not in _LOSSLESS:
        if not isinstance(value, np.ndarray | np.generic | complex):
            raise Error(f"`{name}` must be an array or a number, got {value!r:.60}")
        raise Error(f"`{name}` has the type {array.dtype}. Convert it to one of {_SUPPORTED}.")
    dtype = _LOSSLESS[array.dtype.name]
    if array.dtype.name == "uint64" and array.size and array.max() > np.iinfo(np.int64).max:
        raise Error(f"`{name}` is uint64, and int64 cannot hold its value {array.max()}")
    if isinstance(value, list | tuple):  # as with a Python number, 32 bits unless that is lossy
        fits = dtype == "int64" and (array.astype(np.int32) == array).all()
        is_python = not any(isinstance(item, np.ndarray | np.generic) for item in value)
        dtype = "int32" if fits else "float32" if dtype == "float64" and is_python else dtype
    return np.require(array, np.dtype(dtype), ["C", "A", "E"])


def kind_of(argument: Argument) -> object:
    """Arguments of one kind can share compiled code."""
    if isinstance(argument, np.ndarray | Spec):
        return argument.shape, argument.dtype, type(argument)
    return type(argument)


def as_attribute(name: str, value: Any) -> Any:
    if value is None or type(value) in (bool, float, str):
        return value
    if isinstance(value, list | tuple | range):
        return [as_attribute(name, item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return as_attribute(name, value.tolist())
    if isinstance(value, int) and -(1 << 63) <= value < 1 << 63:
        return int(value)
    if isinstance(value, np.dtype) or (
        isinstance(value, type) and issubclass(value, np.generic | Number)
    ):
        return np.dtype(value).name
    if isinstance(value, str):
        return str.__str__(value)
    raise Error(
        f"`{name}` must be a 64-bit number, a bool, a string, None or a list; got {value!r:.60}"
    )


def frozen(value: Any) -> object:
    """A key for a compile-time value. It tells 1 from 1.0 and True, and 0.0 from -0.0."""
    if isinstance(value, list | tuple):
        return type(value), *map(frozen, value)
    if isinstance(value, dict):
        return dict, *map(frozen, value.items())
    return type(value), repr(value) if isinstance(value, float) else value
