"""JAX's side of models.py."""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import product
from operator import add

import jax
import jax.numpy as jnp
from jax import lax

from benchmarks.row import Function, Tensor
from benchmarks.sets.graphs import EPSILON, jax_gelu
from examples.networks.adam import EPSILON as ADAM_EPSILON
from examples.networks.adam import MEAN_DECAY, SQUARE_DECAY, blend
from examples.networks.common import Arrays, gain_and_bias, linear
from examples.networks.gpt import Gpt
from examples.networks.mobilenet import STATISTICS_DECAY, Convolution, MobileNetV2, Statistics

TAPS = list(product(range(3), repeat=2))


def training_step(
    logits: Function, initial: Arrays, statistics: Statistics | None, watched: Sequence[str]
) -> Function:
    """The state is in references, which XLA updates in place as it would donated arguments."""
    zeros = jax.tree.map(jnp.zeros_like, initial)
    state = initial, zeros, zeros, statistics, jnp.zeros(())
    references = jax.tree.map(lambda array: jax.new_ref(jnp.array(array)), state)

    def step(inputs: Tensor, labels: Tensor, rate: Tensor) -> tuple[Tensor, ...]:
        parameters, means, squares, running, steps = jax.tree.map(lambda r: r[...], references)

        def loss(parameters: Arrays) -> tuple[Tensor, Statistics | None]:
            scores, measured = logits(parameters, inputs)
            chosen = jnp.take_along_axis(jax.nn.log_softmax(scores), labels[..., None], -1)
            return -chosen.mean(), measured

        (value, measured), gradients = jax.value_and_grad(loss, has_aux=True)(parameters)
        running = jax.tree.map(partial(blend, decay=STATISTICS_DECAY), running, measured)
        steps += 1
        means = jax.tree.map(partial(blend, decay=MEAN_DECAY), means, gradients)
        squares = jax.tree.map(lambda s, g: blend(s, g * g, SQUARE_DECAY), squares, gradients)
        stride, scale = rate / (1 - MEAN_DECAY**steps), 1 / (1 - SQUARE_DECAY**steps)

        def descend(parameter: Tensor, mean: Tensor, square: Tensor) -> Tensor:
            return parameter - stride * mean / (jnp.sqrt(square * scale) + ADAM_EPSILON)

        state = jax.tree.map(descend, parameters, means, squares), means, squares, running, steps
        for reference, array in zip(jax.tree.leaves(references), jax.tree.leaves(state)):
            reference[...] = array
        return value, *(gradients[name] for name in watched)

    return step


def windows(padded: Tensor, stride: int) -> list[Tensor]:
    """What each tap of a 3x3 filter sees of an image with a margin of 1."""
    size = padded.shape[1] - 2
    return [padded[:, i : i + size : stride, j : j + size : stride] for i, j in TAPS]


def with_margin(x: Tensor) -> Tensor:
    return jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])


def shifted(x: Tensor, filter: Tensor, stride: int) -> Tensor:
    seen = windows(with_margin(x), stride)
    return reduce(add, (window * filter[i, j, :, 0] for window, (i, j) in zip(seen, TAPS)))


def shifted_gradients(stride: int, saved: tuple[Tensor, Tensor], dy: Tensor) -> tuple[Tensor, ...]:
    """Gathers, where the derived gradient adds up nine padded arrays."""
    x, filter = saved
    spread = (0, (x.shape[1] - 1) % stride, stride - 1)
    dense_dy = lax.pad(dy, 0.0, [(0, 0, 0), spread, spread, (0, 0, 0)])
    taps = [(window * dy).sum((0, 1, 2)) for window in windows(with_margin(x), stride)]
    return shifted(dense_dy, filter[::-1, ::-1], 1), jnp.stack(taps).reshape(filter.shape)


by_hand = jax.custom_vjp(shifted, nondiff_argnums=(2,))
by_hand.defvjp(lambda x, w, stride: (shifted(x, w, stride), (x, w)), shifted_gradients)

DEPTHWISE = {"shifted": shifted, "by hand": by_hand}


def mobilenet_logits(
    model: MobileNetV2, depthwise: Function, parameters: Arrays, x: Tensor
) -> tuple[Tensor, Statistics]:
    measured = {}

    def convolve(layer: Convolution, x: Tensor) -> Tensor:
        filter = parameters[f"{layer.name}.filter"]
        if layer.is_depthwise:
            return depthwise(x, filter, layer.stride)
        if layer.taps == 1:
            return x @ filter[0, 0]
        strides, margins, axes = [layer.stride] * 2, [(1, 1)] * 2, ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, filter, strides, margins, dimension_numbers=axes)

    def batch_norm(name: str, x: Tensor) -> Tensor:
        mean, samples = x.mean((0, 1, 2)), x.size // x.shape[-1]
        variance = (x * x).mean((0, 1, 2)) - mean**2  # In one pass, as Flax does.
        measured[name] = mean, variance * samples / (samples - 1)
        gain, bias = gain_and_bias(parameters, name)
        return (x - mean) * (lax.rsqrt(variance + EPSILON) * gain) + bias

    for block in model.blocks():
        y = x
        for layer in block.convolutions:
            y = batch_norm(layer.name, convolve(layer, y))
            y = y if layer.is_linear else jax.nn.relu6(y)
        x = x + y if block.is_residual else y
    return linear(parameters, "classifier", x.mean((1, 2))), measured


def gpt_logits(
    model: Gpt, layer_norm: Function, parameters: Arrays, tokens: Tensor
) -> tuple[Tensor, None]:
    dense, is_visible = partial(linear, parameters), jnp.tri(model.context, dtype=bool)

    def norm(name: str, x: Tensor) -> Tensor:
        return layer_norm(x, *gain_and_bias(parameters, name), axis=-1)

    x = (parameters["tokens"][tokens] + parameters["positions"]).reshape(-1, model.width)
    for block in model.blocks():
        qkv = dense(f"{block}.qkv", norm(f"{block}.attention_norm", x))
        q, k, v = qkv.reshape(*tokens.shape, 3, model.heads, -1).transpose(2, 0, 3, 1, 4)
        scores = jnp.where(is_visible, q * q.shape[-1] ** -0.5 @ k.mT, -jnp.inf)
        heads = jax.nn.softmax(scores) @ v
        x += dense(f"{block}.merge", heads.swapaxes(1, 2).reshape(x.shape))
        x += dense(f"{block}.down", jax_gelu(dense(f"{block}.up", norm(f"{block}.mlp_norm", x))))
    return dense("output", norm("final_norm", x)).reshape(*tokens.shape, -1), None
