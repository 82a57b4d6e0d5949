"""3x3 convolutions with a quarter of the multiplications, by Winograd's F(4x4, 3x3).

The filter must be a constant, so that its transform is folded. That is four times as large, which
only pays if many tiles read it.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil

import numpy as np

from gradloom._models.onnx.table import LoomFile
from gradloom._models.shapes import Tensor, is_constant

loom = LoomFile("winograd.loom")

_TILE = 4
_FEWEST_CHANNELS, _FEWEST_TILES, _FEWEST_IN_A_ROW = 32, 49, 4
# Where the polynomials are evaluated, besides infinity. These round less than 0, ±1 and ±2.
_POINTS = np.array([0, 1, -1, 0.5, -2])


def pays(x: Tensor, w: Tensor, out: Sequence[int]) -> bool:
    """For one group, with no stride and no dilation."""
    if w.shape[2:] != (3, 3) or x.dtype != np.float32 or not is_constant(w):
        return False
    rows, columns = (ceil(size / _TILE) for size in out)
    has_tiles = columns >= _FEWEST_IN_A_ROW and x.shape[0] * rows * columns >= _FEWEST_TILES
    return has_tiles and min(w.shape[:2]) >= _FEWEST_CHANNELS and w.shape[1] == x.shape[1]


def convolve(x: Tensor, w: Tensor, before: Sequence[int], out: Sequence[int]) -> Tensor:
    """The transpose of multiplying two polynomials through their values at some points."""
    matrices = np.linalg.inv(_powers(_TILE + 2)).T, _powers(3), _powers(_TILE).T
    into, filters, out_of = (matrix.astype(np.float32) for matrix in matrices)
    return loom.convolve_tiles(x, loom.transformed_filter(w, filters), into, out_of, before, out)


def _powers(count: int) -> Tensor:
    """Takes so many coefficients to the values at the points."""
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])
