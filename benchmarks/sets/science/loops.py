"""Loops over nodes, pairs and steps of time."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from benchmarks.row import Array, Function, Spelling, Spellings, Tensor
from benchmarks.sets.science.problem import Problem, jax_in_f64, loom, numba_range, spelled


@dataclass(frozen=True)
class FloydWarshall(Problem):
    nodes: int = 400

    @property
    def name(self) -> str:
        return f"Floyd-Warshall {self.nodes}"

    def inputs(self, rng: Generator) -> list[Array]:
        return [rng.uniform(1, 100, (self.nodes, self.nodes)) * (1 - np.eye(self.nodes))]

    def gradloom(self) -> Spellings:
        return spelled(recurrence=loom().floyd_warshall)

    def numba(self) -> Spellings:
        prange = numba_range()

        def loops(lengths: Array) -> Array:
            d = lengths.copy()
            for k in range(len(d)):
                onward = d[k].copy()  # Or the loop over `j` would not be vectorised.
                for i in prange(len(d)):
                    there = d[i, k]
                    for j in range(len(d)):
                        d[i, j] = min(d[i, j], there + onward[j])
            return d

        return spelled(loops=loops)

    def jax(self) -> Spellings:
        jax = jax_in_f64()

        def step(k: Tensor, d: Tensor) -> Tensor:
            return jax.numpy.minimum(d, d[:, k][:, None] + d[k])

        return spelled(fori_loop=lambda d: jax.lax.fori_loop(0, self.nodes, step, d))

    def numpy(self) -> Spellings:
        def planes(lengths: Array) -> Array:
            d = lengths.copy()
            for k in range(len(d)):
                np.minimum(d, d[:, k, None] + d[k], out=d)
            return d

        return spelled(planes=planes)

    def scipy(self) -> Spellings:
        from scipy.sparse.csgraph import floyd_warshall

        return spelled(csgraph=floyd_warshall)


@dataclass(frozen=True)
class NBody(Problem):
    bodies: int = 2000
    softening: ClassVar[float] = 0.1

    @property
    def name(self) -> str:
        return f"n-body forces {self.bodies}"

    def inputs(self, rng: Generator) -> list[Array]:
        return [rng.standard_normal((self.bodies, 3)), rng.random(self.bodies)]

    def gradloom(self) -> Spellings:
        return spelled(loom=partial(loom().accelerations, softening=self.softening))

    def numba(self) -> Spellings:
        prange, softening = numba_range(), self.softening

        def loops(position: Array, mass: Array) -> Array:
            a = np.empty_like(position)
            for i in prange(len(mass)):
                ax = ay = az = 0.0
                for j in range(len(mass)):
                    dx = position[j, 0] - position[i, 0]
                    dy = position[j, 1] - position[i, 1]
                    dz = position[j, 2] - position[i, 2]
                    squared = dx * dx + dy * dy + dz * dz + softening**2
                    pull = mass[j] / (squared * np.sqrt(squared))
                    ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
                a[i, 0], a[i, 1], a[i, 2] = ax, ay, az
            return a

        return spelled(loops=loops)

    def jax(self) -> Spellings:
        return spelled(pairs=partial(self._by_pairs, jax_in_f64().numpy))

    def numpy(self) -> Spellings:
        return spelled(pairs=partial(self._by_pairs, np))

    def _by_pairs(self, xp: Any, position: Tensor, mass: Tensor) -> Tensor:
        dx, dy, dz = (position[:, c] - position[:, c, None] for c in range(3))
        squared = dx * dx + dy * dy + dz * dz + self.softening**2
        pull = mass / (squared * xp.sqrt(squared))
        return xp.stack([(pull * d).sum(1) for d in (dx, dy, dz)], 1)


@dataclass(frozen=True)
class Mandelbrot(Problem):
    """Counts the steps until each point escapes."""

    size: int = 400
    most_steps: int = 200

    tolerance = 1e-3  # The orbits are chaotic, and a compiler may fuse a product and a sum.

    @property
    def name(self) -> str:
        return f"Mandelbrot {self.size}x{self.size}, up to {self.most_steps} steps"

    def inputs(self, rng: Generator) -> list[Array]:
        return [np.linspace(-2, 0.5, self.size), np.linspace(-1.25, 1.25, self.size)]

    def gradloom(self) -> Spellings:
        import gradloom as gl

        return {name: Spelling(gl.jit(f)) for name, f in self._mapped(gl, gl.vmap).items()}

    def jax(self) -> Spellings:
        jax = jax_in_f64()
        return spelled(**self._mapped(jax.lax, jax.vmap))

    def _mapped(self, control: Any, vmap: Function) -> dict[str, Function]:
        def escape(real: Tensor, imaginary: Tensor) -> Tensor:
            def is_near(state: Tensor) -> Tensor:
                x, y, count = state
                return (x * x + y * y <= 4) & (count < self.most_steps)

            def step(state: Tensor) -> Tensor:
                x, y, count = state
                return x * x - y * y + real, 2 * x * y + imaginary, count + 1

            return control.while_loop(is_near, step, (real, imaginary, np.int32(0)))[2]

        def row(reals: Tensor, imaginary: Tensor) -> Tensor:
            return vmap(escape, (0, None))(reals, imaginary)

        def at_once(reals: Tensor, imaginaries: Tensor) -> Tensor:
            return vmap(row, (None, 0))(reals, imaginaries)

        def by_rows(reals: Tensor, imaginaries: Tensor) -> Tensor:
            return control.scan(lambda _, y: (None, row(reals, y)), None, imaginaries)[1]

        return {"at once": at_once, "by rows": by_rows}

    def numba(self) -> Spellings:
        prange, most_steps = numba_range(), self.most_steps

        def loops(reals: Array, imaginaries: Array) -> Array:
            counts = np.empty((len(imaginaries), len(reals)), np.int32)
            for i in prange(len(imaginaries)):
                for j in range(len(reals)):
                    x, y, count = reals[j], imaginaries[i], 0
                    while x * x + y * y <= 4 and count < most_steps:
                        x, y = x * x - y * y + reals[j], 2 * x * y + imaginaries[i]
                        count += 1
                    counts[i, j] = count
            return counts

        return spelled(loops=loops)

    def numpy(self) -> Spellings:
        def survivors(reals: Array, imaginaries: Array) -> Array:
            z = c = (reals + 1j * imaginaries[:, None]).ravel()
            counts, places = np.zeros(c.size, np.int32), np.arange(c.size)
            for _ in range(self.most_steps):
                is_near = z.real**2 + z.imag**2 <= 4
                z, c, places = z[is_near], c[is_near], places[is_near]
                z = z * z + c
                counts[places] += 1
            return counts.reshape(len(imaginaries), len(reals))

        return spelled(survivors=survivors)


@dataclass(frozen=True)
class RungeKutta(Problem):
    """Of the last energy of a Lorenz-96 system, by its start and its forcing."""

    size: int = 400
    steps: int = 1000
    dt: ClassVar[float] = 0.001

    @property
    def name(self) -> str:
        return f"gradient of {self.steps} RK4 steps, {self.size} unknowns"

    def inputs(self, rng: Generator) -> list[Array]:
        return [rng.standard_normal(self.size), np.array(8.0)]

    def gradloom(self) -> Spellings:
        import gradloom as gl

        energy = self._energy(gl.fori_loop, loom().lorenz96)
        return spelled(fori_loop=gl.jit(gl.grad(lambda x, f: gl.ops.sum(energy(x, f)), (0, 1))))

    def jax(self) -> Spellings:
        jax = jax_in_f64()
        roll = jax.numpy.roll

        def lorenz96(x: Tensor, forcing: Tensor) -> Tensor:
            return (roll(x, -1) - roll(x, 2)) * roll(x, 1) - x + forcing

        def checkpointed(lower: int, upper: int, step: Function, x: Tensor) -> Tensor:
            return jax.lax.fori_loop(lower, upper, jax.checkpoint(step, prevent_cse=False), x)

        def gradient(loop: Function) -> Function:
            return partial(jax.grad(lambda x, f: self._energy(loop, lorenz96)(x, f).sum(), (0, 1)))

        return spelled(fori_loop=gradient(jax.lax.fori_loop), checkpointed=gradient(checkpointed))

    def _energy(self, fori_loop: Function, slope: Function) -> Function:
        def energy(start: Tensor, forcing: Tensor) -> Tensor:
            def step(_: Tensor, x: Tensor) -> Tensor:
                k1 = slope(x, forcing)
                k2 = slope(x + self.dt / 2 * k1, forcing)
                k3 = slope(x + self.dt / 2 * k2, forcing)
                k4 = slope(x + self.dt * k3, forcing)
                return x + self.dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

            return fori_loop(0, self.steps, step, start) ** 2

        return energy
