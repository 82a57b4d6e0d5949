"""Ops that a user would have to write, from examples/own_ops, with derived gradients."""

from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path

import numpy as np
from numpy.random import Generator

from benchmarks.row import (
    AS_GIVEN,
    CHANNELS_LAST,
    Array,
    Function,
    Layout,
    Row,
    Shape,
    Spellings,
    Tensor,
    both,
    by,
    normal,
)

OWN_OPS = Path(__file__).parents[2] / "examples" / "own_ops"


def loom(op: str) -> Spellings:
    import gradloom as gl

    return {"derived": both(getattr(gl.load(OWN_OPS / f"{op}.loom"), op))}


@dataclass(frozen=True)
class SelectiveScan(Row):
    batch: int = 4
    length: int = 256
    channels: int = 256
    states: int = 16

    @property
    def shape(self) -> Shape:
        return self.batch, self.length, self.channels

    @property
    def name(self) -> str:
        return f"selective scan {by(self.shape)} with {self.states} states, both"

    def inputs(self, rng: Generator) -> list[Array]:
        gate = self.batch, self.length, self.states
        x, write, read, skip, dy = normal(rng, self.shape, gate, gate, (self.channels,), self.shape)
        delta = rng.uniform(0.001, 0.1, self.shape).astype(np.float32)
        rate = -rng.uniform(1, self.states, (self.channels, self.states)).astype(np.float32)
        return [x, delta, rate, write, read, skip, dy]

    def gradloom(self) -> Spellings:
        return loom("selective_scan")

    def torch(self) -> Spellings:
        import torch

        def scan(x: Tensor, delta: Tensor, *parameters: Tensor) -> Tensor:
            rate, write, read, skip = parameters
            keep = (delta[..., None] * rate).exp()
            gain = (delta * x)[..., None] * write[:, :, None]
            states = [torch.zeros_like(gain[:, 0])]
            # Not keep[:, t], whose gradient would be a whole tensor at every step.
            for keep_t, gain_t in zip(keep.unbind(1), gain.unbind(1)):
                states.append(torch.addcmul(gain_t, keep_t, states[-1]))
            return (torch.stack(states[1:], 1) * read[:, :, None]).sum(-1) + skip * x

        return {"loop": both(scan)}

    def jax(self) -> Spellings:
        import jax
        import jax.numpy as jnp

        def step(rate: Tensor, state: Tensor, now: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
            x, delta, write, read = now  # The state is [batch, states, channels].
            state = jnp.exp(delta[:, None] * rate) * state + (delta * x)[:, None] * write[..., None]
            return state, (state * read[..., None]).sum(1)

        def scan(step: Function, x: Tensor, delta: Tensor, *parameters: Tensor) -> Tensor:
            rate, write, read, skip = parameters
            start = jnp.zeros((self.batch, self.states, self.channels))
            _, y = jax.lax.scan(partial(step, rate.T), start, (x, delta, write, read))
            return y + skip * x

        time_first = Layout(axes=(1, 0, 2))
        layouts = time_first, time_first, AS_GIVEN, time_first, time_first, AS_GIVEN, time_first
        return {
            "scan": both(partial(scan, step), layouts),
            "recomputed": both(partial(scan, jax.checkpoint(step, prevent_cse=False)), layouts),
        }


@dataclass(frozen=True)
class GridSample(Row):
    batch: int = 8
    size: int = 64
    channels: int = 32

    @property
    def shape(self) -> Shape:
        return self.batch, self.size, self.size, self.channels

    @property
    def name(self) -> str:
        return f"grid sample {by(self.shape)}, both"

    def inputs(self, rng: Generator) -> list[Array]:
        """Each point is a few pixels from its own place, as with optical flow."""
        image, dy = normal(rng, self.shape, self.shape)
        points = self.batch, self.size, self.size, 2
        own_place = np.stack(np.meshgrid(range(self.size), range(self.size)), -1)
        # Away from whole pixels, where the gradient jumps and rounding would pick the side.
        moved = own_place + rng.integers(-3, 3, points) + rng.uniform(0.01, 0.99, points)
        return [image, (moved * 2 / (self.size - 1) - 1).astype(np.float32), dy]

    def gradloom(self) -> Spellings:
        return loom("grid_sample")

    def torch(self) -> Spellings:
        from torch.nn.functional import grid_sample

        def sample(image: Tensor, grid: Tensor) -> Tensor:
            return grid_sample(image, grid, align_corners=True)

        planar = Layout(axes=(0, 3, 1, 2), memory=(0, 3, 1, 2))
        return {
            "channels-last": both(sample, (CHANNELS_LAST, AS_GIVEN, CHANNELS_LAST)),
            "channels-first": both(sample, (planar, AS_GIVEN, planar)),
        }

    def jax(self) -> Spellings:
        import jax
        import jax.numpy as jnp

        def sample(image: Tensor, grid: Tensor) -> Tensor:
            x, y = jnp.moveaxis((grid + 1) * (self.size - 1) / 2, -1, 0)
            left, top = jnp.floor(x).astype(int), jnp.floor(y).astype(int)
            dx, dy = (x - left)[..., None], (y - top)[..., None]

            def pixels(i: int, j: int) -> Tensor:
                corner = image.at[top + i, left + j]
                return corner.get(mode="fill", fill_value=0, wrap_negative_indices=False)

            upper = pixels(0, 0) * (1 - dx) + pixels(0, 1) * dx
            lower = pixels(1, 0) * (1 - dx) + pixels(1, 1) * dx
            return upper * (1 - dy) + lower * dy

        return {"gathers": both(jax.vmap(sample))}


@dataclass(frozen=True)
class SoftDtw(Row):
    """The peers step over anti-diagonals, whose cells do not depend on each other."""

    batch: int = 32
    length: int = 128
    features: int = 8

    tolerance = 1e-3  # The gradient is a product of hundreds of rounded weights.
    unreachable = 1e9  # Infinity would make NaN where all three ways are closed.

    @property
    def shape(self) -> Shape:
        return self.batch, self.length, self.features

    @property
    def name(self) -> str:
        return f"soft DTW {by(self.shape)}, both"

    def inputs(self, rng: Generator) -> list[Array]:
        x, y, cotangent = normal(rng, self.shape, self.shape, (self.batch,))
        return [0.5 * x, 0.5 * y, cotangent]

    def gradloom(self) -> Spellings:
        return loom("soft_dtw")

    def diagonals(self, x: Tensor, y: Tensor, pad: Function) -> Tensor:
        """The cost of cell (i, j) at [i + j, i, batch]: rows slide when read one too short."""
        cost = (x * x).sum(-1)[:, :, None] + (y * y).sum(-1)[:, None] - 2 * x @ y.mT
        count = 2 * self.length - 1
        flat = pad(cost).reshape(self.batch, -1)[:, : self.length * count]
        return flat.reshape(self.batch, self.length, count).swapaxes(0, 2)

    def torch(self) -> Spellings:
        import torch
        from torch.nn.functional import pad

        def distance(x: Tensor, y: Tensor) -> Tensor:
            # In negated costs, the soft minimum is logaddexp.
            closed = -self.unreachable
            costs = self.diagonals(x, y, lambda cost: pad(cost, (0, self.length), value=-closed))
            first, *rest = costs.contiguous().unbind()
            last, diagonal = -first, torch.full_like(first, closed)
            for cost in rest:
                above = pad(last, (0, 0, 1, -1), value=closed)
                last, diagonal = last.logaddexp(above).logaddexp(diagonal) - cost, above
            return -last[-1]

        return {"loop": both(distance)}

    def jax(self) -> Spellings:
        import jax
        import jax.numpy as jnp
        from jax import lax

        def step(carried: tuple[Tensor, Tensor], cost: Tensor) -> tuple[Tensor, None]:
            beside, diagonal = carried
            above = lax.pad(beside, self.unreachable, [(1, -1, 0), (0, 0, 0)])
            best = lax.stop_gradient(jnp.minimum(diagonal, jnp.minimum(above, beside)))
            ways = jnp.exp(best - above) + jnp.exp(best - beside) + jnp.exp(best - diagonal)
            return (cost + best - jnp.log(ways), above), None

        def distance(step: Function, x: Tensor, y: Tensor) -> Tensor:
            widths = (0, 0), (0, 0), (0, self.length)
            pad = partial(jnp.pad, pad_width=widths, constant_values=self.unreachable)
            costs = self.diagonals(x, y, pad)
            start = costs[0], jnp.full_like(costs[0], self.unreachable)
            (last, _), _ = lax.scan(step, start, costs[1:])
            return last[-1]

        return {
            "scan": both(partial(distance, step)),
            "recomputed": both(partial(distance, jax.checkpoint(step, prevent_cse=False))),
        }


@dataclass(frozen=True)
class L1Distance(Row):
    points: int = 512
    features: int = 128

    tolerance = 1e-3  # The libraries disagree on the slope at the rare exact tie.

    @property
    def shape(self) -> Shape:
        return self.points, self.features

    @property
    def name(self) -> str:
        return f"L1 distance {by(self.shape)} to {by(self.shape)}, both"

    def inputs(self, rng: Generator) -> list[Array]:
        return normal(rng, self.shape, self.shape, (self.points, self.points))

    def multiply_adds(self) -> int:
        return 3 * self.points * prod(self.shape)

    def gradloom(self) -> Spellings:
        return loom("l1_distance")

    @staticmethod
    def broadcast(x: Tensor, y: Tensor) -> Tensor:
        return abs(x[:, None] - y).sum(-1)

    def torch(self) -> Spellings:
        import torch

        return {
            "cdist": both(partial(torch.cdist, p=1), only="torch"),
            "broadcast": both(self.broadcast),
        }

    def jax(self) -> Spellings:
        import jax

        def by_rows(x: Tensor, y: Tensor) -> Tensor:
            return jax.lax.map(jax.checkpoint(lambda point: abs(point - y).sum(-1)), x)

        return {"broadcast": both(self.broadcast), "by rows": both(by_rows)}


@dataclass(frozen=True)
class Diffusion(Row):
    batch: int = 8
    channels: int = 16
    size: int = 128

    dt = 0.2

    @property
    def shape(self) -> Shape:
        return self.batch, self.channels, self.size, self.size

    @property
    def name(self) -> str:
        return f"diffusion stencil {by(self.shape)}, both"

    def inputs(self, rng: Generator) -> list[Array]:
        u, dy = normal(rng, self.shape, self.shape)
        return [u, rng.random((self.batch, self.size, self.size), np.float32), dy]

    def gradloom(self) -> Spellings:
        return loom("diffuse")

    def spelled_with(self, pad: Function) -> Spellings:
        """`pad(x, rows, columns)` adds that many zeros on each side."""

        def diffuse(u: Tensor, conductance: Tensor) -> Tensor:
            vertical = pad(conductance[:, None, :-1] * (u[:, :, 1:] - u[:, :, :-1]), 1, 0)
            horizontal = pad(conductance[:, None, :, :-1] * (u[..., 1:] - u[..., :-1]), 0, 1)
            inflow = vertical[:, :, 1:] - vertical[:, :, :-1]
            return u + self.dt * (inflow + horizontal[..., 1:] - horizontal[..., :-1])

        return {"slices": both(diffuse)}

    def torch(self) -> Spellings:
        from torch.nn.functional import pad

        return self.spelled_with(lambda x, rows, columns: pad(x, (columns, columns, rows, rows)))

    def jax(self) -> Spellings:
        from jax.numpy import pad

        return self.spelled_with(
            lambda x, rows, columns: pad(x, [(width, width) for width in (0, 0, rows, columns)])
        )


ROWS = [SelectiveScan(), GridSample(), SoftDtw(), L1Distance(), Diffusion()]
