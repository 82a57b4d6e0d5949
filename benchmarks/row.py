"""What a benchmark row is: inputs, and each library's ways to spell the computation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
Tensor = Any  # An array of whichever library is being timed.
Function = Callable[..., Any]

PEERS = ("torch", "torch.compile", "jax")


@dataclass(frozen=True)
class Layout:
    """How a library prefers an array. Rearranging it is not timed."""

    axes: Shape | None = None  # The order in which the library indexes the row's axes.
    memory: Shape | None = None  # The order in which they lie in memory.

    def arrange(self, array: Array) -> Array:
        if self.memory:
            array = array.transpose(self.memory).copy().transpose(np.argsort(self.memory))
        return array.transpose(self.axes) if self.axes else array

    def restore(self, array: Array) -> Array:
        return array.transpose(np.argsort(self.axes)) if self.axes else array


AS_GIVEN = Layout()
CHANNELS_LAST = Layout(axes=(0, 3, 1, 2))
TORCH_FILTER = Layout(axes=(3, 2, 0, 1), memory=(3, 0, 1, 2))
TORCH_DEPTHWISE_FILTER = Layout(axes=(2, 3, 0, 1), memory=(2, 0, 1, 3))


@dataclass(frozen=True)
class Spelling:
    """One way to compute a row. A system is credited with its fastest."""

    function: Function
    layouts: Sequence[Layout] = ()  # Of the inputs; empty if all are as given.
    result_layouts: Sequence[Layout] = ()
    only: str | None = None  # For code that makes sense in just one of PyTorch's two modes.
    differentiate: bool = False
    constants: int = 0  # How many leading inputs get no gradient.
    cotangents: int = 1  # How many trailing inputs are cotangents.
    copy_views: bool = False  # Whether a result that PyTorch returns as a view must be copied.


Spellings = dict[str, Spelling]


def both(
    forward: Function, layouts: Sequence[Layout] = (), constants: int = 0, only: str | None = None
) -> Spelling:
    """The result of `forward`, then its gradients. The row's last input is the cotangent."""
    result_layouts = (*layouts[-1:], *layouts[constants:-1])
    return Spelling(forward, layouts, result_layouts, only, differentiate=True, constants=constants)


class Row(ABC):
    """A workload. Its methods import their own library, so that a process loads only one."""

    peers: ClassVar[tuple[str, ...]] = PEERS
    tolerance: ClassVar[float] = 1e-4  # On the relative error of each result, in the 2-norm.
    brief: ClassVar[bool] = False  # One of so many that `--quick` cuts its timing short.
    peak_counts_first_call: ClassVar[bool] = False  # With what loading and compiling free again.

    @property
    @abstractmethod
    def name(self) -> str: ...

    def fetch(self) -> None:
        """Gets the files that the row needs, before any clock starts."""
        return

    @abstractmethod
    def inputs(self, rng: Generator) -> list[Array]: ...

    @abstractmethod
    def gradloom(self) -> Spellings: ...

    def torch(self) -> Spellings:
        return {}

    def jax(self) -> Spellings:
        return {}

    def onnxruntime(self) -> Spellings:
        return {}

    def numba(self) -> Spellings:
        """Plain Python loops, which the harness compiles."""
        return {}

    def numpy(self) -> Spellings:
        return {}

    def scipy(self) -> Spellings:
        return {}

    def library(self) -> Spellings:
        """For a row that compares Gradloom with itself: the same in the usual way."""
        return {}

    def multiply_adds(self) -> int:
        """Those that any implementation must do, where they could be what limits it."""
        return 0

    def traffic(self, inputs: Sequence[Array], results: Sequence[Array]) -> int:
        """The bytes that any implementation must read or write."""
        return sum(array.nbytes for array in (*inputs, *results))


def normal(rng: Generator, *shapes: Shape) -> list[Array]:
    return [rng.standard_normal(shape, dtype=np.float32) for shape in shapes]


def weights(rng: Generator, *shape: int) -> Array:
    """Scaled so that a layer, whose outputs are the last axis, keeps its input's variance."""
    return rng.standard_normal(shape, dtype=np.float32) * float(np.prod(shape[:-1]) ** -0.5)


def by(shape: Shape) -> str:
    return "x".join(map(str, shape))
