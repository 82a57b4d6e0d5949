"""Each point of a grid from its neighbours."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.row import Array, Shape, Spellings, Tensor, by
from benchmarks.sets.science.problem import Problem, jax_in_f64, loom, numba_range, spelled


@dataclass(frozen=True)
class Jacobi(Problem):
    size: int = 500
    steps: int = 100

    @property
    def name(self) -> str:
        return f"jacobi-2d {self.size}x{self.size}, {self.steps} steps"

    def inputs(self, rng: Generator) -> list[Array]:
        return [rng.random((self.size, self.size))]

    def gradloom(self) -> Spellings:
        import gradloom as gl

        ops = loom()

        def looped(u: Tensor) -> Tensor:
            return gl.fori_loop(0, self.steps, lambda _, u: ops.jacobi_step(u), u)

        return spelled(recurrence=partial(ops.jacobi, steps=self.steps), fori_loop=gl.jit(looped))

    def numba(self) -> Spellings:
        prange, steps = numba_range(), self.steps

        def loops(start: Array) -> Array:
            u, v = start.copy(), start.copy()
            for _ in range(steps):
                for i in prange(1, u.shape[0] - 1):
                    for j in range(1, u.shape[1] - 1):
                        v[i, j] = 0.2 * (
                            u[i, j] + u[i, j - 1] + u[i, j + 1] + u[i + 1, j] + u[i - 1, j]
                        )
                u, v = v, u
            return u

        return spelled(loops=loops)

    def jax(self) -> Spellings:
        lax = jax_in_f64().lax

        def step(_: Tensor, u: Tensor) -> Tensor:
            return u.at[1:-1, 1:-1].set(self.interior(u))

        return spelled(fori_loop=lambda u: lax.fori_loop(0, self.steps, step, u))

    def numpy(self) -> Spellings:
        def slices(start: Array) -> Array:
            u = start.copy()
            for _ in range(self.steps):
                u[1:-1, 1:-1] = self.interior(u)
            return u

        return spelled(slices=slices)

    @staticmethod
    def interior(u: Tensor) -> Tensor:
        return 0.2 * (u[1:-1, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] + u[2:, 1:-1] + u[:-2, 1:-1])


def diffused(u: Tensor, coefficient: Tensor, np: Any = np) -> Tensor:
    def limited(flux: Tensor, slope: Tensor) -> Tensor:
        return np.where(flux * slope > 0, 0, flux)

    lap = 4 * u[1:-1, 1:-1] - (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    down = limited(lap[1:, 1:-1] - lap[:-1, 1:-1], u[2:-1, 2:-2] - u[1:-2, 2:-2])
    right = limited(lap[1:-1, 1:] - lap[1:-1, :-1], u[2:-2, 2:-1] - u[2:-2, 1:-2])
    return u[2:-2, 2:-2] - coefficient * (down[1:] - down[:-1] + right[:, 1:] - right[:, :-1])


@dataclass(frozen=True)
class HorizontalDiffusion(Problem):
    shape: Shape = (192, 192, 64)

    @property
    def name(self) -> str:
        return f"hdiff {by(self.shape)}"

    def inputs(self, rng: Generator) -> list[Array]:
        rows, columns, levels = self.shape
        return [rng.random((rows + 4, columns + 4, levels)), rng.random(self.shape)]

    def gradloom(self) -> Spellings:
        return spelled(loom=loom().hdiff)

    def numba(self) -> Spellings:
        from numba import njit

        prange = numba_range()

        def limited(flux: float, slope: float) -> float:
            return 0.0 if flux * slope > 0 else flux

        def laplacian(u: Array, i: int, j: int, k: int) -> Any:
            around = u[i + 2, j + 1, k] + u[i, j + 1, k] + u[i + 1, j + 2, k] + u[i + 1, j, k]
            return 4 * u[i + 1, j + 1, k] - around

        limit, lap = njit(limited, inline="always"), njit(laplacian, inline="always")

        def loops(u: Array, coefficient: Array) -> Array:
            v = np.empty_like(coefficient)
            for i in prange(v.shape[0]):
                for j in range(v.shape[1]):
                    for k in range(v.shape[2]):
                        here, bend = u[i + 2, j + 2, k], lap(u, i + 1, j + 1, k)
                        v[i, j, k] = here - coefficient[i, j, k] * (
                            limit(lap(u, i + 2, j + 1, k) - bend, u[i + 3, j + 2, k] - here)
                            - limit(bend - lap(u, i, j + 1, k), here - u[i + 1, j + 2, k])
                            + limit(lap(u, i + 1, j + 2, k) - bend, u[i + 2, j + 3, k] - here)
                            - limit(bend - lap(u, i + 1, j, k), here - u[i + 2, j + 1, k])
                        )
            return v

        return spelled(loops=loops)

    def jax(self) -> Spellings:
        return spelled(slices=partial(diffused, np=jax_in_f64().numpy))

    def numpy(self) -> Spellings:
        return spelled(slices=diffused)
