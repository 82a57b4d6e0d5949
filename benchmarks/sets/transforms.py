"""What `vmap`, forward mode and checkpoints make of a function, which is written once for all."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.row import Array, Function, Row, Shape, Spelling, Spellings, Tensor, by, normal
from benchmarks.sets.graphs import gain_and_bias, linear_layer

Library = Any  # The transforms under JAX's names, and a few functions of arrays.


def gradloom_library() -> Library:
    import gradloom as gl

    transforms = {name: getattr(gl, name) for name in ("grad", "vmap", "hessian", "checkpoint")}
    functions = {name: getattr(gl.ops, name) for name in ("sum", "tanh", "softplus", "log_softmax")}
    return SimpleNamespace(**transforms, **functions)


def jax_library() -> Library:
    import jax

    transforms = {name: getattr(jax, name) for name in ("grad", "vmap", "hessian", "checkpoint")}
    functions = {"softplus": jax.nn.softplus, "log_softmax": jax.nn.log_softmax}
    return SimpleNamespace(**transforms, **functions, sum=jax.numpy.sum, tanh=jax.numpy.tanh)


def layers(rng: Generator, widths: Shape) -> list[Array]:
    return [array for sizes in pairwise(widths) for array in linear_layer(rng, *sizes)]


def mlp(lib: Library, x: Tensor, parameters: tuple[Tensor, ...]) -> Tensor:
    for w, bias in zip(parameters[:-2:2], parameters[1::2]):
        x = lib.tanh(x @ w + bias)
    return x @ parameters[-2] + parameters[-1]


class TransformRow(Row):
    peers = ("jax",)

    @abstractmethod
    def using(self, lib: Library) -> Function: ...

    def gradloom(self) -> Spellings:
        import gradloom as gl

        return {"jit": Spelling(gl.jit(self.using(gradloom_library())))}

    def jax(self) -> Spellings:
        return {"jit": Spelling(self.using(jax_library()))}


@dataclass(frozen=True)
class PerExampleGradients(TransformRow):
    widths: Shape
    batch: int

    @property
    def name(self) -> str:
        return f"per-example gradients, MLP {'-'.join(map(str, self.widths))} batch {self.batch}"

    def inputs(self, rng: Generator) -> list[Array]:
        labels = np.eye(self.widths[-1], dtype="f")[rng.integers(self.widths[-1], size=self.batch)]
        return [*normal(rng, (self.batch, self.widths[0])), labels, *layers(rng, self.widths)]

    def using(self, lib: Library) -> Function:
        def loss(parameters: tuple[Tensor, ...], x: Tensor, label: Tensor) -> Tensor:
            return -lib.sum(lib.log_softmax(mlp(lib, x, parameters)) * label)

        gradients = lib.vmap(lib.grad(loss), (None, 0, 0))
        return lambda x, labels, *parameters: gradients(parameters, x, labels)


@dataclass(frozen=True)
class MlpHessian(TransformRow):
    widths: Shape = (100, 256, 256, 1)

    @property
    def name(self) -> str:
        return f"Hessian of an MLP {'-'.join(map(str, self.widths))} by its input"

    def inputs(self, rng: Generator) -> list[Array]:
        return [*normal(rng, self.widths[:1]), *layers(rng, self.widths)]

    def using(self, lib: Library) -> Function:
        return lib.hessian(lambda x, *parameters: lib.sum(mlp(lib, x, parameters)))


@dataclass(frozen=True)
class LogisticHessian(TransformRow):
    shape: Shape = (1000, 100)

    @property
    def name(self) -> str:
        return f"Hessian of a logistic regression {by(self.shape)}"

    def inputs(self, rng: Generator) -> list[Array]:
        w, data = normal(rng, self.shape[1:], self.shape)
        return [0.1 * w, data]

    def using(self, lib: Library) -> Function:
        return lib.hessian(lambda w, data: lib.sum(lib.softplus(-(data @ w))))


@dataclass(frozen=True)
class RosenbrockHessian(TransformRow):
    size: int = 100

    @property
    def name(self) -> str:
        return f"Hessian of Rosenbrock's function of {self.size}"

    def inputs(self, rng: Generator) -> list[Array]:
        return normal(rng, (self.size,))

    def using(self, lib: Library) -> Function:
        return lib.hessian(lambda x: lib.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))


@dataclass(frozen=True)
class Checkpoints(TransformRow):
    shape: Shape = (1024, 256)
    blocks: int = 8
    depth: int = 6

    @property
    def name(self) -> str:
        return f"gradient of {self.blocks} checkpoints of {self.depth} layers {by(self.shape)}"

    def inputs(self, rng: Generator) -> list[Array]:
        widths = self.shape[1:] * (self.blocks * self.depth + 1)
        return [*normal(rng, self.shape), *layers(rng, widths)]

    def using(self, lib: Library) -> Function:
        block, step = lib.checkpoint(lambda x, own: lib.tanh(mlp(lib, x, own))), 2 * self.depth

        def loss(parameters: tuple[Tensor, ...], x: Tensor) -> Tensor:
            parts = [parameters[k : k + step] for k in range(0, len(parameters), step)]
            return lib.sum(reduce(block, parts, x))

        return lambda x, *parameters: lib.grad(loss)(parameters, x)


@dataclass(frozen=True)
class MappedLayer(Row):
    """`vmap` of a layer for one row, against the same layer given the whole batch."""

    shape: Shape  # Rows, inputs and outputs.
    with_gradients: bool

    peers = ("library",)

    @property
    def name(self) -> str:
        return (
            f"dense, GELU and norm {by(self.shape)}, {'both' if self.with_gradients else 'forward'}"
        )

    def inputs(self, rng: Generator) -> list[Array]:
        rows, inputs, outputs = self.shape
        x, dy = normal(rng, (rows, inputs), (rows, outputs))
        parameters = [*linear_layer(rng, inputs, outputs), *gain_and_bias(rng, outputs)]
        return [x, *parameters, *[dy] * self.with_gradients]

    def gradloom(self) -> Spellings:
        import gradloom as gl

        return self._spellings(gl.vmap(self._layer, (0, None, None, None, None)))

    def library(self) -> Spellings:
        return self._spellings(self._layer)

    def _layer(self, x: Tensor, w: Tensor, bias: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
        import gradloom as gl

        return gl.ops.layer_norm(gl.ops.gelu(x @ w + bias), gain, shift)

    def _spellings(self, layer: Function) -> Spellings:
        import gradloom as gl

        return {"jit": Spelling(gl.jit(layer), differentiate=self.with_gradients)}


ROWS = [
    PerExampleGradients((784, 256, 10), batch=64),
    PerExampleGradients((64, 128, 128, 10), batch=256),
    MlpHessian(),
    LogisticHessian(),
    RosenbrockHessian(),
    Checkpoints(),
]
MAPPED = [
    MappedLayer(shape, with_gradients)
    for shape in [(512, 768, 768), (4096, 64, 128)]
    for with_gradients in (False, True)
]
