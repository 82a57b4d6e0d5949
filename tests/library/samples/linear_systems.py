"""Triangular systems and factors. The matrices are well conditioned, and not triangular."""

import numpy as np
from library.samples.record import Sample


def dominant(d, batch, n):
    return d.values((*batch, n, n), -1 / n, 1 / n) + 2 * np.eye(n, dtype=d.dtype)


def systems(d):
    """Many small ones: the interpreter evaluates all of a recurrence for each of its steps."""
    _, rows, columns, n, sides = d.volume
    return dominant(d, [rows, 1], n), d.values([columns, n, sides])


def matrices(d):
    _, _, rows, n, columns = d.volume
    return (dominant(d, [rows, columns], n),)


SAMPLES = [
    Sample("solve_triangular", systems, lambda a, b: np.linalg.solve(np.triu(a), b)),
    Sample("cholesky", matrices, np.linalg.cholesky),
]
