"""Plain vectorised NumPy, in f64. Gradloom and NumPy run the very same functions.

JAX runs them with `jax.numpy` for `np`, or a rewrite where they assign to an array.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from benchmarks.row import Array, Function, Row, Spellings, Tensor
from benchmarks.sets.science.linear_algebra import Syrk
from benchmarks.sets.science.loops import FloydWarshall, Mandelbrot
from benchmarks.sets.science.problem import jax_in_f64, spelled
from benchmarks.sets.science.stencils import HorizontalDiffusion, Jacobi, diffused


def jacobi(u: Tensor) -> Tensor:
    u = u.copy()
    for _ in range(40):
        u[1:-1, 1:-1] = Jacobi.interior(u)
    return u


def floyd_warshall(d: Tensor, np: Any = np) -> Tensor:
    for k in range(len(d)):
        d = np.minimum(d, d[:, k, None] + d[k])
    return d


def syrk(a: Tensor, c: Tensor, np: Any = np) -> Tensor:
    return np.tril(1.2 * c + 1.5 * (a @ a.T)) + np.triu(c, 1)


def accelerations(position: Tensor, mass: Tensor, np: Any = np) -> Tensor:
    apart = position - position[:, None]
    distance = np.sqrt(np.sum(apart**2, axis=-1) + 0.01)
    return np.einsum("ijc,ij->ic", apart, mass / distance**3)


def mandelbrot(reals: Tensor, imaginaries: Tensor, np: Any = np) -> Tensor:
    a, b = np.meshgrid(reals, imaginaries)
    x, y, counts = a, b, np.zeros_like(a, dtype=int)
    for _ in range(30):
        is_near = x * x + y * y <= 4
        x, y = np.where(is_near, x * x - y * y + a, x), np.where(is_near, 2 * x * y + b, y)
        counts += is_near
    return counts


def gray_scott(u: Tensor, v: Tensor, np: Any = np) -> tuple[Tensor, Tensor]:
    def laplacian(z: Tensor) -> Tensor:
        return np.roll(z, 1, 0) + np.roll(z, -1, 0) + np.roll(z, 1, 1) + np.roll(z, -1, 1) - 4 * z

    for _ in range(20):
        reaction = u * v * v
        u = u + 0.16 * laplacian(u) - reaction + 0.035 * (1 - u)
        v = v + 0.08 * laplacian(v) + reaction - 0.1 * v
    return u, v


def nearest(points: Tensor, centers: Tensor) -> Tensor:
    return ((points[:, None] - centers) ** 2).sum(-1).argmin(1)


def k_means(points: Tensor, centers: Tensor) -> Tensor:
    labels, totals = nearest(points, centers), np.zeros_like(centers)
    np.add.at(totals, labels, points)
    return totals / np.maximum(np.bincount(labels, minlength=len(centers)), 1)[:, None]


def jacobi_in_jax(u: Tensor, np: Any) -> Tensor:
    for _ in range(40):
        u = u.at[1:-1, 1:-1].set(Jacobi.interior(u))
    return u


def k_means_in_jax(points: Tensor, centers: Tensor, np: Any) -> Tensor:
    labels = nearest(points, centers)
    totals = np.zeros_like(centers).at[labels].add(points)
    return totals / np.maximum(np.bincount(labels, length=len(centers)), 1)[:, None]


@dataclass(frozen=True)
class Program(Row):
    title: str
    function: Function
    make_inputs: Callable[[Generator], list[Array]]
    in_jax: Function | None = None

    peers: ClassVar[tuple[str, ...]] = ("jax", "numpy")
    tolerance = 1e-9

    @property
    def name(self) -> str:
        return self.title

    def inputs(self, rng: Generator) -> list[Array]:
        return self.make_inputs(rng)

    def gradloom(self) -> Spellings:
        import gradloom as gl

        return spelled(jit=gl.jit(self.function))

    def jax(self) -> Spellings:
        return spelled(jit=partial(self.in_jax or self.function, np=jax_in_f64().numpy))

    def numpy(self) -> Spellings:
        return spelled(plain=self.function)


def _draw(shapes: tuple[Any, ...], rng: Generator) -> list[Array]:
    return [rng.random(shape) for shape in shapes]


def uniform(*shapes: Any) -> Callable[[Generator], list[Array]]:
    return partial(_draw, shapes)  # a row is pickled, which a lambda cannot be


ROWS = [
    Program("40 Jacobi sweeps of 500x500", jacobi, uniform((500, 500)), jacobi_in_jax),
    Program("hdiff by slices", diffused, HorizontalDiffusion().inputs),
    Program("Floyd-Warshall by planes, 200", floyd_warshall, FloydWarshall(200).inputs),
    Program("syrk by triangles, 600x500", syrk, Syrk().inputs),
    Program("n-body by pairs, 1000", accelerations, uniform((1000, 3), 1000)),
    Program("30 Mandelbrot steps of 400x400", mandelbrot, Mandelbrot().inputs),
    Program("20 Gray-Scott steps of 256x256", gray_scott, uniform((256, 256), (256, 256))),
    Program(
        "k-means step, 20000x16 to 32", k_means, uniform((20000, 16), (32, 16)), k_means_in_jax
    ),
]
