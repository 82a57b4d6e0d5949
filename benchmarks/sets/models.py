"""Whole training steps of the models under examples/: forward, backward and Adam.

Each system holds its own parameters and optimiser state, which peak memory leaves out. All
update theirs in place, so the learning rate is 0: the work is the same, and every call computes the
same loss and gradients. No compiler can see that, since the rate arrives at run time.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from benchmarks.row import Array, Function, Row, Spelling, Spellings, Tensor, by, normal
from benchmarks.sets.graphs import JAX_NORMS

RATE = np.zeros((), np.float32)


class TrainingStep(Row):
    """Takes a batch, its labels and the rate. Returns the loss and the `watched` gradients."""

    watched: ClassVar[tuple[str, ...]]
    model: Any

    def parameters(self) -> dict[str, Array]:
        return self.model.initial_parameters(np.random.default_rng(0))

    def gradloom_step(self, step: Function, *statistics: Any) -> Spellings:
        from examples.networks import adam

        state = adam.start(self.parameters())

        def call(*inputs: Array) -> tuple[Array, ...]:
            nonlocal state
            state, *_, loss = step(self.model, state, *statistics, *inputs)
            share = 1 - adam.MEAN_DECAY ** float(state.steps)  # of the gradient, in its average
            return loss, *(state.means[name] / share for name in self.watched)

        return {"jit": Spelling(call)}

    def torch_step(self, trainer_type: type) -> Spellings:
        trainer = trainer_type(self.model, self.parameters(), float(RATE))

        def call(inputs: Tensor, labels: Tensor, _rate: Tensor) -> tuple[Tensor, ...]:
            loss = trainer.step(inputs, labels)
            return loss, *(trainer.parameters[name].grad for name in self.watched)

        return {"fused Adam": Spelling(call)}

    def jax_step(self, logits: Function, statistics: Any = None) -> Spelling:
        from benchmarks.sets.models_jax import training_step

        return Spelling(training_step(logits, self.parameters(), statistics, self.watched))


@dataclass(frozen=True)
class MobileNetStep(TrainingStep):
    batch: int = 8
    size: int = 224

    # Before the last ReLU6, rounding moves elements across kinks, and batch norm amplifies that.
    watched = ("classifier.weight", "classifier.bias")

    @property
    def name(self) -> str:
        return f"MobileNetV2 training step {by((self.batch, self.size, self.size))}"

    @property
    def model(self) -> Any:
        from examples.networks.mobilenet import MobileNetV2

        return MobileNetV2()

    def inputs(self, rng: Generator) -> list[Array]:
        labels = rng.integers(self.model.classes, size=self.batch, dtype=np.int32)
        return [*normal(rng, (self.batch, self.size, self.size, 3)), labels, RATE]

    def multiply_adds(self) -> int:
        size, total = self.size, 3 * self.model.head * self.model.classes
        for layer in self.model.convolutions():
            size = -(-size // layer.stride)
            passes = 2 if layer.name == "stem" else 3  # The images need no gradient.
            total += passes * size**2 * layer.outputs * layer.fan_in
        return self.batch * total

    def gradloom(self) -> Spellings:
        from examples.networks.mobilenet import step

        return self.gradloom_step(step, self.model.initial_statistics())

    def torch(self) -> Spellings:
        from examples.networks.pytorch.mobilenet import MobileNetTrainer

        return self.torch_step(MobileNetTrainer)

    def jax(self) -> Spellings:
        from benchmarks.sets.models_jax import DEPTHWISE, mobilenet_logits

        return {
            name: self.jax_step(
                partial(mobilenet_logits, self.model, depthwise), self.model.initial_statistics()
            )
            for name, depthwise in DEPTHWISE.items()
        }


@dataclass(frozen=True)
class GptStep(TrainingStep):
    batch: int = 8
    context: int = 128
    width: int = 256
    depth: int = 4

    watched = ("tokens", "positions", "block0.qkv.bias")

    @property
    def name(self) -> str:
        tokens = by((self.batch, self.context))
        return f"GPT training step {tokens}, {self.depth} layers of width {self.width}"

    @property
    def model(self) -> Any:
        from examples.networks.gpt import Gpt

        return Gpt(vocabulary=256, context=self.context, width=self.width, depth=self.depth)

    def inputs(self, rng: Generator) -> list[Array]:
        shape = (2, self.batch, self.context)
        return [*rng.integers(self.model.vocabulary, size=shape, dtype=np.int32), RATE]

    def multiply_adds(self) -> int:
        block = 12 * self.width + self.context  # Half of each attention matrix is masked.
        per_token = self.width * (self.depth * block + self.model.vocabulary)
        return 3 * self.batch * self.context * per_token

    def gradloom(self) -> Spellings:
        from examples.networks.gpt import step

        return self.gradloom_step(step)

    def torch(self) -> Spellings:
        from examples.networks.pytorch.gpt import GptTrainer

        return self.torch_step(GptTrainer)

    def jax(self) -> Spellings:
        from benchmarks.sets.models_jax import gpt_logits

        return {
            name: self.jax_step(partial(gpt_logits, self.model, norm))
            for name, norm in JAX_NORMS.items()
        }


ROWS = [MobileNetStep(), GptStep()]
