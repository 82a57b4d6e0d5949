"""Checking that a system computed what the others did."""

from collections.abc import Sequence

import numpy as np

from benchmarks.harness.process import Failure
from benchmarks.row import Array


class WrongResult(Failure):
    kind = "wrong"


class Reference:
    """The first results seen for a row, to which all later ones are held."""

    def __init__(self, tolerance: float) -> None:
        self._tolerance = tolerance
        self._source = ""
        self._expected: Sequence[Array] = ()

    def check(self, source: str, results: Sequence[Array]) -> None:
        if not all(np.isfinite(result).all() for result in results):
            raise WrongResult("a result is not finite")
        if not self._expected:
            self._source, self._expected = source, results
            return
        if (got := _types(results)) != (expected := _types(self._expected)):
            raise WrongResult(f"returned {got}, but {self._source} returned {expected}")
        for position, (result, wanted) in enumerate(zip(results, self._expected)):
            error = _norm(np.subtract(result, wanted, dtype=np.float32)) / (_norm(wanted) or 1)
            if error > self._tolerance:
                raise WrongResult(f"result {position} is {error:.1e} away from {self._source}'s")


def _types(arrays: Sequence[Array]) -> str:
    return ", ".join(f"{array.dtype}{list(array.shape)}" for array in arrays)


def _norm(array: Array) -> float:
    # Not np.linalg.norm: the BLAS threads would still be spinning when the timing starts.
    return float(np.sqrt(np.square(array, dtype=np.float32).sum()))
