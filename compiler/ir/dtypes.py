"""Element types."""

from __future__ import annotations

from enum import Enum
from typing import Any

import numpy as np

Number = bool | int | float


class DType(Enum):
    """In the order of promotion: of two types, the later one wins."""

    BOOL = "bool"
    I32 = "int32"
    I64 = "int64"
    F32 = "float32"
    F64 = "float64"

    def __init__(self, numpy_name: str) -> None:
        self.numpy: np.dtype[Any] = np.dtype(numpy_name)
        self.bytes: int = self.numpy.itemsize
        self.is_float: bool = self.numpy.kind == "f"
        self.is_integer: bool = self.numpy.kind == "i"
        self.lowest: Number = -np.inf if self.is_float else False
        self.highest: Number = np.inf if self.is_float else True
        if self.is_integer:
            self.lowest, self.highest = np.iinfo(self.numpy).min, np.iinfo(self.numpy).max

    __hash__ = object.__hash__  # an enum's own is written in Python, and terms hash their types

    def __str__(self) -> str:
        return self.name.lower()

    def convert(self, number: Number) -> Number:
        """What a cast gives: integers wrap, floats saturate, and NaN is 0."""
        if self.is_float:
            with np.errstate(over="ignore"):
                return float(self.numpy.type(number))
        if not self.is_integer:
            return bool(number)
        if isinstance(number, float):
            return 0 if number != number else int(min(max(number, self.lowest), self.highest))
        return int((number - self.lowest) % (1 << 8 * self.bytes) + self.lowest)


BOOL, I32, I64, F32, F64 = DType

# Both spellings: `f32` and `float32`.
DTYPE_NAMES = {name: dtype for dtype in DType for name in (dtype.value, str(dtype))}


def widest(*dtypes: DType) -> DType:
    return max(dtypes, key=list(DType).index)
