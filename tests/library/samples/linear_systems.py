"""Triangular systems and factors. The matrices are well conditioned, and not triangular."""

import numpy as np
from library.samples.record import Sample


def dominant(d, batch, n):
    return d.values((*batch, n, n), -1 / n, 1 / n) + 2 * np.eye(n, dtype=d.dtype)


def systems(d):
    """Many small ones: the interpreter evaluates all of a recurrence for each of its steps."""
    batch, (_, sides, _, n, _) = d.cube[0], d.volume
    return dominant(d, [batch], n), d.values([batch, n, sides])


def matrices(d):
    return (dominant(d, [d.cube[2]], d.volume[3]),)


SAMPLES = [
    Sample("solve_triangular", systems, lambda a, b: np.linalg.solve(np.triu(a), b)),
    Sample("cholesky", matrices, np.linalg.cholesky),
]
