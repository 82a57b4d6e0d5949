"""`Spec`, which stands for an array."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gradloom._values.foreign_arrays import SUPPORTED_TYPES
from gradloom._values.quoting import quoted
from gradloom._values.sizes import SymbolicSize, unwrapped_shape
from gradloom.compiler.ir.dtypes import DTYPE_NAMES
from gradloom.compiler.ir.index import Shape, most
from gradloom.compiler.ir.sizes import at_most, undecided
from gradloom.dsl.diagnostics import Error
from gradloom.dsl.numpy_types import type_name

_MOST_ELEMENTS = 1 << 60  # their bytes can still be counted in 64 bits


@dataclass(frozen=True, init=False)
class Spec:
    """The shape and type of an array, which is all that `lower` needs. A size may be a `Dim`."""

    shape: tuple[Any, ...] = field(compare=False)  # `==` refuses sizes that may or may not agree
    dtype: np.dtype[Any]
    _sizes: Shape = field(repr=False)

    def __init__(self, shape: Iterable[int | SymbolicSize], dtype: DTypeLike = "float32") -> None:
        try:
            given = tuple(shape)
            sizes = unwrapped_shape(given)
        except TypeError:
            problem = f"must be a sequence of integers, got {quoted(shape)}"
            raise Error(f"Spec: `shape` {problem}\nA size that varies is a `gl.Dim`.") from None
        if not all(at_most(0, size) for size in sizes):
            reason = undecided(sizes) and f", where {undecided(sizes)}"
            raise Error(f"Spec: `shape` cannot have a negative size, got {quoted(sizes)}{reason}")
        if math.prod(most(size) or 1 for size in sizes) > _MOST_ELEMENTS:
            raise Error(f"Spec: no array can be as large as {quoted(sizes)}")
        name = dtype_name(dtype) or dtype
        if not isinstance(name, str) or name not in DTYPE_NAMES:
            raise Error(f"Spec: `dtype` must be one of {SUPPORTED_TYPES}; got {quoted(dtype)}")
        shown = (own if isinstance(own, SymbolicSize) else size for own, size in zip(given, sizes))
        object.__setattr__(self, "shape", tuple(shown))
        object.__setattr__(self, "_sizes", sizes)
        object.__setattr__(self, "dtype", DTYPE_NAMES[name].numpy)


def dtype_name(value: Any) -> str | None:
    if isinstance(value, np.dtype):
        return type_name(value)
    if isinstance(value, type) and value in (bool, int, float, *np.sctypeDict.values()):
        return str(np.dtype(value).name)
    if isinstance(value, type) and value.__name__ == "bfloat16":
        return "bfloat16"
    return None
