"""The cost of a call that has next to nothing to compute."""

from dataclasses import dataclass

from numpy.random import Generator

from benchmarks.row import Array, Row, Spelling, Spellings, normal


@dataclass(frozen=True)
class TinyAbs(Row):
    name = "abs of 8 elements"

    def inputs(self, rng: Generator) -> list[Array]:
        return normal(rng, (8,))

    def gradloom(self) -> Spellings:
        import gradloom as gl

        return {"op": Spelling(gl.ops.abs)}

    def torch(self) -> Spellings:
        import torch

        return {"abs": Spelling(torch.abs)}

    def jax(self) -> Spellings:
        import jax.numpy as jnp

        return {"abs": Spelling(jnp.abs)}


ROWS = [TinyAbs()]
