"""`Spec`, which stands for an array."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gradloom._values.foreign_arrays import SUPPORTED_TYPES
from gradloom._values.quoting import quoted
from gradloom.compiler.ir.dtypes import DTYPE_NAMES
from gradloom.dsl.diagnostics import Error

_MOST_ELEMENTS = 1 << 60  # their bytes can still be counted in 64 bits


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
        name = dtype_name(dtype) or dtype
        if not isinstance(name, str) or name not in DTYPE_NAMES:
            raise Error(f"Spec: `dtype` must be one of {SUPPORTED_TYPES}; got {quoted(dtype)}")
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "dtype", DTYPE_NAMES[name].numpy)


def dtype_name(value: Any) -> str | None:
    if isinstance(value, np.dtype):
        return str(value.name)
    if isinstance(value, type) and value in (bool, int, float, *np.sctypeDict.values()):
        return str(np.dtype(value).name)
    return None
