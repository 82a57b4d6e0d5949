"""Contractions, where the peers call tuned libraries."""

from dataclasses import dataclass

from numpy.random import Generator

from benchmarks.row import (
    CHANNELS_LAST,
    TORCH_FILTER,
    Array,
    Layout,
    Row,
    Spelling,
    Spellings,
    Tensor,
    both,
    by,
    normal,
    weights,
)


@dataclass(frozen=True)
class Matmul(Row):
    rows: int
    depth: int
    columns: int

    @property
    def name(self) -> str:
        return f"matmul {self.rows}x{self.depth} by {self.depth}x{self.columns}"

    def inputs(self, rng: Generator) -> list[Array]:
        return normal(rng, (self.rows, self.depth), (self.depth, self.columns))

    def multiply_adds(self) -> int:
        return self.rows * self.depth * self.columns

    def gradloom(self) -> Spellings:
        import gradloom as gl

        return {"op": Spelling(gl.ops.matmul)}

    def torch(self) -> Spellings:
        import torch

        def one_dnn(a: Tensor, b: Tensor) -> Tensor:
            return torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")

        spellings = {"mm": Spelling(torch.mm)}
        if torch.backends.mkldnn.is_available():  # Often faster than MKL on AMD's processors.
            spellings["oneDNN"] = Spelling(one_dnn, only="torch")
        return spellings

    def jax(self) -> Spellings:
        import jax.numpy as jnp

        return {"matmul": Spelling(jnp.matmul)}


@dataclass(frozen=True)
class Conv2d(Row):
    batch: int
    size: int
    channels: int

    @property
    def image(self) -> tuple[int, ...]:
        return self.batch, self.size, self.size, self.channels

    @property
    def name(self) -> str:
        return f"conv2d 3x3 {by(self.image)} to {self.channels}, both"

    def inputs(self, rng: Generator) -> list[Array]:
        x, dy = normal(rng, self.image, self.image)
        return [x, weights(rng, 3, 3, self.channels, self.channels), dy]

    def multiply_adds(self) -> int:
        return 3 * self.batch * self.size**2 * 9 * self.channels**2

    def gradloom(self) -> Spellings:
        import gradloom as gl

        return {"vjp": both(lambda x, filter: gl.ops.conv2d(x, filter, strides=1, pad="same"))}

    def torch(self) -> Spellings:
        import torch

        def convolve(x: Tensor, filter: Tensor) -> Tensor:
            return torch.conv2d(x, filter, padding=1)

        planar_image = Layout(axes=(0, 3, 1, 2), memory=(0, 3, 1, 2))
        planar_filter = Layout(axes=(3, 2, 0, 1), memory=(3, 2, 0, 1))
        planar = planar_image, planar_filter, planar_image
        return {
            "channels-last": both(convolve, (CHANNELS_LAST, TORCH_FILTER, CHANNELS_LAST)),
            "channels-first": both(convolve, planar, only="torch"),
        }

    def jax(self) -> Spellings:
        from jax import lax

        def convolve(x: Tensor, filter: Tensor) -> Tensor:
            axes = "NHWC", "HWIO", "NHWC"
            return lax.conv_general_dilated(x, filter, (1, 1), "SAME", dimension_numbers=axes)

        return {"vjp": both(convolve)}


ROWS = [Matmul(256, 256, 256), Matmul(1024, 1024, 1024), Matmul(1, 4096, 1024), Conv2d(8, 28, 128)]
