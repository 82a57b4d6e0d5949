"""One line of the sweep: an op's inputs and attributes, and the same thing in PyTorch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.row import AS_GIVEN, Array, Function, Layout, Shape, by

MATRIX = (1024, 1024)
CUBE = (64, 128, 128)
AXES = {"first": 0, "middle": 1, "last": 2}


class LazyModule:
    """Imported at the first use, so that only PyTorch's own process loads it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        value = vars(self)[attribute] = getattr(import_module(self._name), attribute)
        return value


torch, F = LazyModule("torch"), LazyModule("torch.nn.functional")


@dataclass(frozen=True)
class Input:
    shape: Shape
    draw: Callable[[Generator], Array]
    is_float: bool = False
    layout: Layout = AS_GIVEN  # For PyTorch.


def floats(
    shape: Shape = MATRIX, low: float = -3, high: float = 3, layout: Layout = AS_GIVEN
) -> Input:
    return Input(
        shape, lambda rng: low + (high - low) * rng.random(shape, np.float32), True, layout
    )


def integers(shape: Shape, stop: int, start: int = 0, dtype: type = np.int64) -> Input:
    """In int64 by default, which PyTorch needs of indices."""
    return Input(shape, lambda rng: rng.integers(start, stop, shape, dtype))


def flags(shape: Shape, share: float = 0.5) -> Input:
    return Input(shape, lambda rng: rng.random(shape, np.float32) < share)


@dataclass(frozen=True)
class Case:
    op: str
    inputs: Mapping[str, Input]  # By the op's names for them. Floats come last.
    torch: Function
    attributes: Mapping[str, object] = field(default_factory=dict)
    results: Sequence[Shape] = ()  # By default one, in the shape of the first float input.
    result_layout: Layout = AS_GIVEN
    variant: str = ""
    differentiable: bool = True
    is_random: bool = False

    @property
    def name(self) -> str:
        shapes = [input.shape for input in self.inputs.values()]
        largest = max([*shapes, *self.results], key=lambda shape: int(np.prod(shape)))
        return " ".join(filter(None, [self.op, by(largest), self.variant]))

    @property
    def constants(self) -> int:
        return sum(not input.is_float for input in self.inputs.values())

    @property
    def has_gradient(self) -> bool:
        return self.differentiable and self.constants < len(self.inputs)

    @property
    def result_shapes(self) -> Sequence[Shape]:
        return self.results or [x.shape for x in self.inputs.values() if x.is_float][:1] or [()]
