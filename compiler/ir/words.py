"""The primitives on words: i32s that hold several small integers, the first in the lowest bits.

The scheduler brings them in (`schedule/dot_products.py`), so no pass and no transform meets one.

    word(a, b), word(a, b, c, d)    the low halves of two integers, or the low bytes of four
    spread_i8(w), spread_u8(w)      the two low bytes of `w`, as halves
    dot_...(v, w)                   the sum of the products of their parts, which wraps
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradloom.compiler.ir.dtypes import I8, I16, U8, DType

PartType = DType | str
I7 = "i7"  # an i8 from -64 to 64: two of them, each times any u8, add up to what an i16 holds

# By the types of the parts of their two operands.
DOTS: dict[tuple[PartType, PartType], str] = {
    (I16, I16): "dot_i16",
    (I8, I8): "dot_i8",
    (U8, U8): "dot_u8",
    (U8, I8): "dot_u8_i8",
    (U8, I7): "dot_u8_i7",
}
SPREADS = {I8: "spread_i8", U8: "spread_u8"}
ON_WORDS = frozenset(["word", *DOTS.values(), *SPREADS.values()])


def is_i7(constant: NDArray[Any]) -> bool:
    """This is all that the compiler asks about the values of a constant."""
    return bool(
        constant.dtype == np.int8
        and constant.size
        and -64 <= constant.min() <= constant.max() <= 64
    )
