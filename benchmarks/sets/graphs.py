"""Pieces of real models, where fusion across ops and across forward and backward counts."""

from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path

import numpy as np
from numpy.random import Generator

from benchmarks.row import (
    AS_GIVEN,
    CHANNELS_LAST,
    TORCH_DEPTHWISE_FILTER,
    TORCH_FILTER,
    Array,
    Function,
    Row,
    Shape,
    Spellings,
    Tensor,
    both,
    by,
    normal,
    weights,
)
from benchmarks.sets.core import Depthwise

EPSILON = 1e-5


def loom(name: str, constants: int = 0, **attributes: int) -> Spellings:
    import gradloom as gl

    op = getattr(gl.load(Path(__file__).with_suffix(".loom")), name)
    return {"vjp": both(partial(op, **attributes) if attributes else op, constants=constants)}


def gain_and_bias(rng: Generator, size: int) -> list[Array]:
    gain, bias = normal(rng, (size,), (size,))
    return [1 + 0.1 * gain, 0.1 * bias]


def linear_layer(rng: Generator, inputs: int, outputs: int) -> list[Array]:
    return [weights(rng, inputs, outputs), 0.1 * normal(rng, (outputs,))[0]]


def torch_layer_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    import torch

    return torch.layer_norm(x, gain.shape, gain, bias, EPSILON)


def torch_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return (q * q.shape[-1] ** -0.5 @ k.mT).softmax(-1) @ v


def jax_normalize(x: Tensor, gain: Tensor, bias: Tensor, axis: int | tuple[int, ...]) -> Tensor:
    from jax import lax

    centred = x - x.mean(axis, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(axis, keepdims=True) + EPSILON) * gain + bias


def jax_standardize(x: Tensor, gain: Tensor, bias: Tensor, axis: int | tuple[int, ...]) -> Tensor:
    """The same with the variance taken in one pass, as Flax does."""
    import jax

    return jax.nn.standardize(x, axis, epsilon=EPSILON) * gain + bias


JAX_NORMS = {"two passes": jax_normalize, "one pass": jax_standardize}


def jax_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    import jax

    return jax.nn.softmax(q * q.shape[-1] ** -0.5 @ k.mT) @ v


def jax_gelu(x: Tensor) -> Tensor:
    """Through erf, where `jax.nn.gelu` uses the dearer erfc."""
    from jax import lax

    return 0.5 * x * (1 + lax.erf(x * 0.5**0.5))


@dataclass(frozen=True)
class LayerNorm(Row):
    shape: Shape = (2048, 768)

    @property
    def name(self) -> str:
        return f"layer norm {by(self.shape)}, both"

    def inputs(self, rng: Generator) -> list[Array]:
        x, dy = normal(rng, self.shape, self.shape)
        return [x, *gain_and_bias(rng, self.shape[-1]), dy]

    def gradloom(self) -> Spellings:
        return loom("layer_norm")

    def torch(self) -> Spellings:
        return {"fused": both(torch_layer_norm)}

    def jax(self) -> Spellings:
        return {name: both(partial(norm, axis=-1)) for name, norm in JAX_NORMS.items()}


@dataclass(frozen=True)
class BiasGelu(Row):
    shape: Shape = (512, 3072)

    @property
    def name(self) -> str:
        return f"bias and GELU {by(self.shape)}, both"

    def inputs(self, rng: Generator) -> list[Array]:
        return normal(rng, self.shape, self.shape[-1:], self.shape)

    def gradloom(self) -> Spellings:
        return loom("bias_gelu")

    def torch(self) -> Spellings:
        from torch.nn.functional import gelu

        return {"fused": both(lambda x, bias: gelu(x + bias))}

    def jax(self) -> Spellings:
        import jax

        return {
            "gelu": both(lambda x, bias: jax.nn.gelu(x + bias, approximate=False)),
            "erf": both(lambda x, bias: jax_gelu(x + bias)),
        }


@dataclass(frozen=True)
class Attention(Row):
    shape: Shape = (4, 8, 256, 64)

    @property
    def name(self) -> str:
        return f"attention {by(self.shape)}, both"

    def inputs(self, rng: Generator) -> list[Array]:
        return normal(rng, *[self.shape] * 4)

    def multiply_adds(self) -> int:
        return 3 * 2 * prod(self.shape) * self.shape[2]

    def gradloom(self) -> Spellings:
        return loom("attention")

    def torch(self) -> Spellings:
        from torch.nn.functional import scaled_dot_product_attention

        return {"fused": both(scaled_dot_product_attention), "matmuls": both(torch_attention)}

    def jax(self) -> Spellings:
        return {"matmuls": both(jax_attention)}


@dataclass(frozen=True)
class Mlp(Row):
    batch: int = 64
    pixels: int = 784
    hidden: int = 256
    classes: int = 10

    @property
    def name(self) -> str:
        sizes = f"{self.pixels}-{self.hidden}-{self.classes}"
        return f"MLP {sizes} batch {self.batch}, loss and weight gradients"

    def inputs(self, rng: Generator) -> list[Array]:
        return [
            *normal(rng, (self.batch, self.pixels)),
            rng.integers(self.classes, size=self.batch, dtype=np.int32),
            *linear_layer(rng, self.pixels, self.hidden),
            *linear_layer(rng, self.hidden, self.classes),
            np.ones((), np.float32),
        ]

    def multiply_adds(self) -> int:
        return self.batch * self.hidden * (2 * self.pixels + 3 * self.classes)

    def gradloom(self) -> Spellings:
        return loom("mlp_loss", constants=2)

    def torch(self) -> Spellings:
        import torch

        def loss(x: Tensor, label: Tensor, *parameters: Tensor) -> Tensor:
            w1, b1, w2, b2 = parameters
            logits = torch.addmm(b2, torch.addmm(b1, x, w1).relu(), w2)
            return torch.nn.functional.cross_entropy(logits, label.long())

        return {"autograd": both(loss, constants=2)}

    def jax(self) -> Spellings:
        import jax

        def loss(x: Tensor, label: Tensor, *parameters: Tensor) -> Tensor:
            w1, b1, w2, b2 = parameters
            logp = jax.nn.log_softmax(jax.nn.relu(x @ w1 + b1) @ w2 + b2)
            return -(logp * jax.nn.one_hot(label, self.classes)).sum() / self.batch

        return {"vjp": both(loss, constants=2)}


@dataclass(frozen=True)
class MobileNetBlock(Row):
    batch: int = 8
    size: int = 28
    narrow: int = 32
    wide: int = 192
    taps: int = 3

    tolerance = 5e-3  # Rounding can put an element on either side of a kink of relu6.

    @property
    def shape(self) -> Shape:
        return self.batch, self.size, self.size, self.narrow

    @property
    def name(self) -> str:
        taps = f" {self.taps}x{self.taps}" * (self.taps != 3)
        return f"MobileNetV2 block{taps} {by(self.shape)} expanded to {self.wide}, both"

    def inputs(self, rng: Generator) -> list[Array]:
        x, filter, dy = normal(rng, self.shape, (self.taps, self.taps, self.wide, 1), self.shape)
        expansion = weights(rng, 1, 1, self.narrow, self.wide), *gain_and_bias(rng, self.wide)
        projection = weights(rng, 1, 1, self.wide, self.narrow), *gain_and_bias(rng, self.narrow)
        return [x, *expansion, filter, *gain_and_bias(rng, self.wide), *projection, dy]

    def multiply_adds(self) -> int:
        return 3 * self.batch * self.size**2 * self.wide * (2 * self.narrow + self.taps**2)

    def gradloom(self) -> Spellings:
        return loom("inverted_residual")

    def torch(self) -> Spellings:
        from torch.nn.functional import batch_norm, conv2d, relu6

        def norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
            return batch_norm(x, None, None, gain, bias, training=True, eps=EPSILON)

        def block(x: Tensor, *parameters: Tensor) -> Tensor:
            expand, gain1, bias1, filter, gain2, bias2, project, gain3, bias3 = parameters
            wide = relu6(norm(conv2d(x, expand), gain1, bias1))
            filtered = conv2d(wide, filter, padding=self.taps // 2, groups=self.wide)
            mixed = relu6(norm(filtered, gain2, bias2))
            return x + norm(conv2d(mixed, project), gain3, bias3)

        pointwise = TORCH_FILTER, AS_GIVEN, AS_GIVEN
        depthwise = TORCH_DEPTHWISE_FILTER, AS_GIVEN, AS_GIVEN
        layouts = CHANNELS_LAST, *pointwise, *depthwise, *pointwise, CHANNELS_LAST
        return {"channels-last": both(block, layouts)}

    def jax(self) -> Spellings:
        import jax
        from jax.nn import relu6

        depthwise = Depthwise(self.batch, self.size, self.wide, self.taps)
        with_gradients: Function = partial(depthwise.by_hand, depthwise.jax_pad, jax.numpy.stack)
        by_hand = jax.custom_vjp(depthwise.jax_shifted)
        by_hand.defvjp(
            lambda *inputs: (depthwise.jax_shifted(*inputs), inputs),
            lambda inputs, dy: with_gradients(*inputs, dy)[1:],
        )

        def block(norm: Function, convolve: Function, x: Tensor, *parameters: Tensor) -> Tensor:
            expand, gain1, bias1, filter, gain2, bias2, project, gain3, bias3 = parameters
            wide = relu6(norm(x @ expand[0, 0], gain1, bias1))
            mixed = relu6(norm(convolve(wide, filter), gain2, bias2))
            return x + norm(mixed @ project[0, 0], gain3, bias3)

        return {
            f"{passes}, {gradient}": both(partial(block, partial(norm, axis=(0, 1, 2)), convolve))
            for passes, norm in JAX_NORMS.items()
            for gradient, convolve in (("shifted", depthwise.jax_shifted), ("by hand", by_hand))
        }


@dataclass(frozen=True)
class TransformerBlock(Row):
    batch: int = 4
    tokens: int = 128
    width: int = 256
    heads: int = 4

    @property
    def shape(self) -> Shape:
        return self.batch, self.tokens, self.width

    @property
    def name(self) -> str:
        return f"transformer block {by(self.shape)} with {self.heads} heads, both"

    def inputs(self, rng: Generator) -> list[Array]:
        x, dy = normal(rng, self.shape, self.shape)
        return [
            x,
            *gain_and_bias(rng, self.width),
            *linear_layer(rng, self.width, 3 * self.width),
            *linear_layer(rng, self.width, self.width),
            *gain_and_bias(rng, self.width),
            *linear_layer(rng, self.width, 4 * self.width),
            *linear_layer(rng, 4 * self.width, self.width),
            dy,
        ]

    def multiply_adds(self) -> int:
        return 3 * prod(self.shape) * (12 * self.width + 2 * self.tokens)

    def gradloom(self) -> Spellings:
        return loom("transformer_block", heads=self.heads)

    def spelled_with(
        self, norm: Function, linear: Function, attention: Function, gelu: Function
    ) -> Function:
        def block(x: Tensor, *parameters: Tensor) -> Tensor:
            norm1, to_qkv, out, norm2, up, down = zip(parameters[::2], parameters[1::2])
            x = x.reshape(-1, self.width)
            qkv = linear(norm(x, *norm1), *to_qkv)
            q, k, v = qkv.reshape(self.batch, self.tokens, 3, self.heads, -1).swapaxes(0, 2)
            # Each of these is now [tokens, batch, heads, depth].
            q, k, v = (part.swapaxes(0, 1).swapaxes(1, 2) for part in (q, k, v))
            x = x + linear(attention(q, k, v).swapaxes(1, 2).reshape(x.shape), *out)
            return (x + linear(gelu(linear(norm(x, *norm2), *up)), *down)).reshape(self.shape)

        return block

    def torch(self) -> Spellings:
        from torch.nn.functional import gelu, scaled_dot_product_attention

        block = partial(self.spelled_with, torch_layer_norm, lambda x, w, bias: bias.addmm(x, w))
        return {
            "fused": both(block(scaled_dot_product_attention, gelu)),
            "matmuls": both(block(torch_attention, gelu), only="torch"),
        }

    def jax(self) -> Spellings:
        def linear(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
            return x @ w + bias

        return {
            name: both(self.spelled_with(partial(norm, axis=-1), linear, jax_attention, jax_gelu))
            for name, norm in JAX_NORMS.items()
        }


ROWS = [LayerNorm(), BiasGelu(), Attention(), Mlp(), MobileNetBlock(), TransformerBlock()]
