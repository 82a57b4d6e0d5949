"""Softmax, abs and depthwise convolution: the ops that the compiler was first built for."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from math import prod
from operator import add
from typing import Any

from numpy.random import Generator

from benchmarks.row import (
    AS_GIVEN,
    CHANNELS_LAST,
    TORCH_DEPTHWISE_FILTER,
    Array,
    Function,
    Layout,
    Row,
    Shape,
    Spelling,
    Spellings,
    Tensor,
    both,
    by,
    normal,
)
from benchmarks.sets.convolution import Convolution


class CoreRow(Row):
    """A row that can also run on a user's copy of the library's ops."""

    @abstractmethod
    def using(self, ops: Any) -> Spellings: ...

    def using_derived(self, ops: Any) -> Spellings:
        """The same, where no hand-written gradient may take part."""
        return self.using(ops)

    def gradloom(self) -> Spellings:
        import gradloom as gl

        return self.using(gl.ops)


@dataclass(frozen=True)
class Softmax(CoreRow):
    shape: Shape
    axis: int = -1

    @property
    def name(self) -> str:
        axis = "" if self.axis == -1 else f" axis {self.axis}"
        return f"softmax {by(self.shape)}{axis}, both"

    def inputs(self, rng: Generator) -> list[Array]:
        return normal(rng, self.shape, self.shape)

    def using(self, ops: Any) -> Spellings:
        return {"vjp": both(lambda x: ops.softmax(x, dim=self.axis))}

    def torch(self) -> Spellings:
        import torch

        def kernels(x: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
            y = torch.softmax(x, self.axis)
            return y, torch._softmax_backward_data(dy, y, self.axis, x.dtype)

        return {
            "autograd": both(lambda x: torch.softmax(x, self.axis), only="torch"),
            "kernels": Spelling(kernels),
        }

    def jax(self) -> Spellings:
        import jax

        def by_hand(x: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
            y = jax.nn.softmax(x, self.axis)
            return y, y * (dy - (dy * y).sum(self.axis, keepdims=True))

        return {"vjp": both(partial(jax.nn.softmax, axis=self.axis)), "by hand": Spelling(by_hand)}


@dataclass(frozen=True)
class Abs(CoreRow):
    size: int

    @property
    def name(self) -> str:
        return f"abs {self.size}, both"

    def inputs(self, rng: Generator) -> list[Array]:
        x, dy = normal(rng, (self.size,), (self.size,))
        x[x == 0] = 1  # The libraries disagree on the slope at 0.
        return [x, dy]

    def using(self, ops: Any) -> Spellings:
        return {"vjp": both(ops.abs)}

    def torch(self) -> Spellings:
        import torch

        return {
            "autograd": both(torch.abs, only="torch"),
            "by hand": Spelling(lambda x, dy: (x.abs(), x.sign().mul_(dy))),
        }

    def jax(self) -> Spellings:
        import jax.numpy as jnp

        return {"vjp": both(jnp.abs)}


class DepthwiseRow(Convolution, CoreRow):
    def inputs(self, rng: Generator) -> list[Array]:
        filter = (self.taps, self.taps, self.channels, 1)
        return normal(rng, self.image(self.size), filter, self.image(self.out_size))

    def multiply_adds(self) -> int:
        return prod(self.image(self.out_size)) * self.taps**2

    def convolve(self, ops: Any, x: Tensor, filter: Tensor) -> Tensor:
        return ops.depthwise_conv2d(
            x,
            filter,
            strides=self.stride,
            pad="same",
            data_format=self.data_format,
            dilations=self.dilation,
        )

    # Sums of shifted slices, which PyTorch and JAX spell alike.

    def windows(self, padded: Tensor, size: int, stride: int) -> Iterator[Tensor]:
        """What each tap sees of a padded image, in row-major order."""
        span, whole = (size - 1) * stride + 1, slice(None)
        starts = range(0, self.taps * self.dilation, self.dilation)
        for rows, columns in product([slice(at, at + span, stride) for at in starts], repeat=2):
            yield padded[self.order(whole, rows, columns, whole)]

    def tap_weights(self, filter: Tensor) -> list[Tensor]:
        shape = self.order(1, 1, 1, self.channels)
        return [filter[i, j].reshape(shape) for i, j in product(range(self.taps), repeat=2)]

    def shifted(self, padded: Tensor, filter: Tensor) -> Tensor:
        windows = self.windows(padded, self.out_size, self.stride)
        return reduce(add, (x * w for x, w in zip(windows, self.tap_weights(filter))))

    def shifted_back(self, spread_dy: Tensor, filter: Tensor) -> Tensor:
        """The input's gradient, from a `dy` padded and with zeros between its strides."""
        windows = self.windows(spread_dy, self.size, 1)
        return reduce(add, (dy * w for dy, w in zip(windows, self.tap_weights(filter)[::-1])))

    def shifted_filter_gradient(self, padded: Tensor, dy: Tensor) -> list[Tensor]:
        pixels = (0, 2, 3) if self.channels_first else (0, 1, 2)
        return [(x * dy).sum(pixels) for x in self.windows(padded, self.out_size, self.stride)]

    # PyTorch's pieces.

    @property
    def torch_layouts(self) -> tuple[Layout, Layout, Layout]:
        if self.channels_first:
            return AS_GIVEN, Layout(axes=(2, 3, 0, 1), memory=(2, 3, 0, 1)), AS_GIVEN
        return CHANNELS_LAST, TORCH_DEPTHWISE_FILTER, CHANNELS_LAST

    def torch_convolve(self, x: Tensor, filter: Tensor) -> Tensor:
        import torch

        return torch.conv2d(x, filter, None, self.stride, self.margin, self.dilation, self.channels)

    def torch_backward(self, x: Tensor, filter: Tensor, dy: Tensor, of_filter: bool) -> Tensor:
        import torch

        geometry = [self.stride] * 2, [self.margin] * 2, [self.dilation] * 2
        wanted = [True, of_filter, False]
        return torch.ops.aten.convolution_backward(
            dy, x, filter, None, *geometry, False, [0, 0], self.channels, wanted
        )

    def torch_pad(self, image: Tensor, spread: int = 1) -> Tensor:
        import torch

        if spread > 1:
            dense, every, whole = image, slice(None, None, spread), slice(None)
            image = dense.new_zeros(self.image(self.size))
            image[self.order(whole, every, every, whole)] = dense
        margins = self.order(0, self.margin, self.margin, 0)
        return torch.nn.functional.pad(image, [m for m in margins[::-1] for _side in range(2)])

    # JAX's pieces.

    def jax_convolve(self, x: Tensor, filter: Tensor) -> Tensor:
        return self.jax_convolution(x, filter.swapaxes(2, 3), groups=self.channels)

    def jax_pad(self, image: Tensor, spread: int = 1) -> Tensor:
        from jax import lax

        spatial, none = (self.margin, self.margin, spread - 1), (0, 0, 0)
        return lax.pad(image, 0.0, self.order(none, spatial, spatial, none))

    def jax_shifted(self, x: Tensor, filter: Tensor) -> Tensor:
        return self.shifted(self.jax_pad(x), filter)


class Depthwise(DepthwiseRow):
    @property
    def name(self) -> str:
        return f"depthwise {self.description}, both"

    def multiply_adds(self) -> int:
        return 3 * super().multiply_adds()

    def using(self, ops: Any) -> Spellings:
        return {"vjp": both(partial(self.convolve, ops))}

    def by_hand(
        self, pad: Function, stack: Function, x: Tensor, filter: Tensor, dy: Tensor
    ) -> Tensor:
        padded = pad(x)
        dx = self.shifted_back(pad(dy, self.stride), filter)
        dfilter = stack(self.shifted_filter_gradient(padded, dy)).reshape(filter.shape)
        return self.shifted(padded, filter), dx, dfilter

    def torch(self) -> Spellings:
        import torch

        def kernels(x: Tensor, filter: Tensor, dy: Tensor) -> tuple[Tensor, ...]:
            return self.torch_convolve(x, filter), *self.torch_backward(x, filter, dy, True)[:2]

        image, filter, _ = layouts = self.torch_layouts
        by_hand = partial(self.by_hand, self.torch_pad, torch.stack)
        return {
            "autograd": both(self.torch_convolve, layouts, only="torch"),
            "kernels": Spelling(kernels, layouts, (image, image, filter)),
            "shifted by hand": Spelling(by_hand, only="torch.compile"),
        }

    def jax(self) -> Spellings:
        import jax.numpy as jnp

        return {
            "shifted": both(self.jax_shifted),
            "shifted by hand": Spelling(partial(self.by_hand, self.jax_pad, jnp.stack)),
            "grouped": both(self.jax_convolve),
        }


class DepthwiseInputGradient(DepthwiseRow):
    """`x` is an input only because some spellings take their result's shape from it."""

    @property
    def name(self) -> str:
        return f"depthwise {self.description}, input gradient"

    def traffic(self, inputs: Sequence[Array], results: Sequence[Array]) -> int:
        return super().traffic(inputs[1:], results)

    def using(self, ops: Any) -> Spellings:
        import gradloom as gl

        def gradient(x: Tensor, filter: Tensor, dy: Tensor) -> Tensor:
            return ops.depthwise_conv2d_native_backprop_input(
                x_shape=list(x.shape),
                dy=dy,
                filter=filter,
                strides=self.stride,
                pad="same",
                dilations=self.dilation,
                data_format=self.data_format,
            )

        return {"op": Spelling(gl.jit(gradient))}

    def using_derived(self, ops: Any) -> Spellings:
        import gradloom as gl

        return {"vjp": Spelling(gl.jit(partial(pull_back, gl.vjp, partial(self.convolve, ops))))}

    def by_hand(self, pad: Function, x: Tensor, filter: Tensor, dy: Tensor) -> Tensor:
        return self.shifted_back(pad(dy, self.stride), filter)

    def torch(self) -> Spellings:
        import torch

        def kernel(x: Tensor, filter: Tensor, dy: Tensor) -> Tensor:
            return self.torch_backward(x, filter, dy, False)[0]

        def transposed(x: Tensor, filter: Tensor, dy: Tensor) -> Tensor:
            return torch.conv_transpose2d(
                dy, filter, None, self.stride, self.margin, 0, self.channels, self.dilation
            )

        def flipped(x: Tensor, filter: Tensor, dy: Tensor) -> Tensor:
            return self.torch_convolve(dy, filter.flip(2, 3))

        layouts = self.torch_layouts
        spellings = {
            "kernel": Spelling(kernel, layouts, layouts),
            "transposed": Spelling(transposed, layouts, layouts, only="torch"),
            "shifted": Spelling(partial(self.by_hand, self.torch_pad), only="torch.compile"),
        }
        if self.stride == 1:
            spellings["flipped"] = Spelling(flipped, layouts, layouts, only="torch")
        return spellings

    def jax(self) -> Spellings:
        import jax

        return {
            "shifted": Spelling(partial(pull_back, jax.vjp, self.jax_shifted)),
            "shifted by hand": Spelling(partial(self.by_hand, self.jax_pad)),
            "grouped": Spelling(partial(pull_back, jax.vjp, self.jax_convolve)),
        }


def pull_back(vjp: Function, convolve: Function, x: Tensor, filter: Tensor, dy: Tensor) -> Tensor:
    """The gradient with respect to `x` alone."""
    _, pull = vjp(lambda x: convolve(x, filter), x)
    return pull(dy)[0]


ROWS = [
    Softmax((4096, 128)),
    Softmax((512, 1024)),
    Softmax((32, 32000)),
    Abs(2**20),
    DepthwiseInputGradient(8, 112, 32),
    DepthwiseInputGradient(8, 113, 96, stride=2),
    DepthwiseInputGradient(8, 14, 384),
    DepthwiseInputGradient(8, 33, 256, dilation=2),
    Depthwise(8, 56, 144),
]
