"""Triangular and sparse matrices."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from benchmarks.row import Array, Spellings, Tensor
from benchmarks.sets.science.problem import Problem, jax_in_f64, loom, numba_range, spelled


@dataclass(frozen=True)
class Syrk(Problem):
    """The lower triangle of `c` becomes that of `alpha * a @ a.T + beta * c`."""

    size: int = 600
    inner: int = 500
    alpha: ClassVar[float] = 1.5
    beta: ClassVar[float] = 1.2

    @property
    def name(self) -> str:
        return f"syrk {self.size}x{self.inner}"

    def inputs(self, rng: Generator) -> list[Array]:
        return [rng.random((self.size, self.inner)), rng.random((self.size, self.size))]

    def gradloom(self) -> Spellings:
        return spelled(loom=partial(loom().syrk, alpha=self.alpha, beta=self.beta))

    def numba(self) -> Spellings:
        prange, alpha, beta = numba_range(), self.alpha, self.beta

        def loops(a: Array, c: Array) -> Array:
            y, columns = c.copy(), a.T.copy()
            for i in prange(len(y)):
                for j in range(i + 1):
                    y[i, j] *= beta
                for k in range(len(columns)):
                    scale = alpha * a[i, k]
                    for j in range(i + 1):
                        y[i, j] += scale * columns[k, j]
            return y

        return spelled(loops=loops)

    def jax(self) -> Spellings:
        return spelled(masked=partial(self._masked, jax_in_f64().numpy))

    def numpy(self) -> Spellings:
        return spelled(masked=partial(self._masked, np))

    def scipy(self) -> Spellings:
        from scipy.linalg.blas import dsyrk

        # Transposed, the arrays are in Fortran's order.
        return spelled(blas=lambda a, c: dsyrk(self.alpha, a.T, self.beta, c.T, trans=1).T)

    def _masked(self, xp: Any, a: Tensor, c: Tensor) -> Tensor:
        return xp.where(xp.tri(self.size, dtype=bool), self.beta * c + self.alpha * (a @ a.T), c)


@dataclass(frozen=True)
class TriangularSolve(Problem):
    size: int = 4000

    @property
    def name(self) -> str:
        return f"triangular solve {self.size}"

    def inputs(self, rng: Generator) -> list[Array]:
        n = self.size
        return [np.tril(rng.random((n, n))) / n + np.eye(n), rng.random(n)]

    def gradloom(self) -> Spellings:
        import gradloom as gl

        library = partial(gl.ops.solve_triangular, lower=True)
        return spelled(textbook=loom().forward_substitution, library=library)

    def numba(self) -> Spellings:
        def loops(a: Array, b: Array) -> Array:
            x = np.empty_like(b)
            for i in range(len(b)):
                rest = b[i]
                for j in range(i):
                    rest -= a[i, j] * x[j]
                x[i] = rest / a[i, i]
            return x

        return spelled(loops=loops)

    def jax(self) -> Spellings:
        return spelled(library=partial(jax_in_f64().scipy.linalg.solve_triangular, lower=True))

    def scipy(self) -> Spellings:
        from scipy.linalg import solve_triangular

        return spelled(lapack=partial(solve_triangular, lower=True, check_finite=False))


@dataclass(frozen=True)
class Cholesky(Problem):
    size: int = 600

    @property
    def name(self) -> str:
        return f"Cholesky {self.size}"

    def inputs(self, rng: Generator) -> list[Array]:
        root = rng.standard_normal((self.size, self.size))
        return [root @ root.T / self.size + np.eye(self.size)]

    def gradloom(self) -> Spellings:
        import gradloom as gl

        return spelled(textbook=loom().textbook_cholesky, library=gl.ops.cholesky)

    def numba(self) -> Spellings:
        def loops(a: Array) -> Array:
            factor = np.zeros_like(a)
            for i in range(len(a)):
                for j in range(i + 1):
                    rest = a[i, j]
                    for k in range(j):
                        rest -= factor[i, k] * factor[j, k]
                    factor[i, j] = np.sqrt(rest) if i == j else rest / factor[j, j]
            return factor

        return spelled(loops=loops)

    def jax(self) -> Spellings:
        return spelled(library=partial(jax_in_f64().lax.linalg.cholesky, symmetrize_input=False))

    def numpy(self) -> Spellings:
        return spelled(lapack=np.linalg.cholesky)

    def scipy(self) -> Spellings:
        from scipy.linalg import cholesky

        return spelled(lapack=lambda a: cholesky(a.T, check_finite=False).T)


@dataclass(frozen=True)
class SparseProduct(Problem):
    rows: int = 100_000
    mean_length: int = 30

    @property
    def name(self) -> str:
        return f"CSR times a vector, {self.rows} rows of about {self.mean_length}"

    def inputs(self, rng: Generator) -> list[Array]:
        lengths = rng.integers(0, 2 * self.mean_length + 1, self.rows)
        start = np.cumulative_sum(lengths, dtype=np.int32, include_initial=True)
        column = rng.integers(0, self.rows, start[-1], np.int32)
        return [start, column, rng.random(start[-1]), rng.random(self.rows)]

    def gradloom(self) -> Spellings:
        return spelled(loom=loom().csr_times_vector)

    def numba(self) -> Spellings:
        prange = numba_range()

        def loops(start: Array, column: Array, value: Array, x: Array) -> Array:
            y = np.empty(len(start) - 1)
            for r in prange(len(y)):
                total = 0.0
                for e in range(start[r], start[r + 1]):
                    total += value[e] * x[column[e]]
                y[r] = total
            return y

        return spelled(loops=loops)

    def jax(self) -> Spellings:
        jax_in_f64()
        from jax.experimental.sparse import BCSR

        return spelled(bcsr=partial(self._product, BCSR))

    def scipy(self) -> Spellings:
        from scipy.sparse import csr_array

        return spelled(csr_array=partial(self._product, csr_array))

    def _product(self, kind: Any, start: Tensor, column: Tensor, value: Tensor, x: Tensor) -> Any:
        return kind((value, column, start), shape=(self.rows, self.rows)) @ x
