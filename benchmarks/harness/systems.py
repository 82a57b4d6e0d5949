"""The systems under test: how each takes arrays, differentiates, compiles and waits."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks.names import parameter_names, with_names
from benchmarks.row import Array, Function, Row, Spelling, Spellings, Tensor

Call = Callable[[], Any]

ONE_THREAD = "one thread"  # Gradloom again, to show what its other threads add.


class System(ABC):
    """Constructing one imports its library."""

    @abstractmethod
    def spellings(self, row: Row) -> Spellings: ...

    @abstractmethod
    def bind(self, spelling: Spelling, args: Sequence[Tensor]) -> Call:
        """The call to time. It returns once the results are in memory."""

    def from_numpy(self, array: Array) -> Tensor:
        return array

    def to_numpy(self, tensor: Tensor) -> Array:
        return np.asarray(tensor)

    def reset(self) -> None:
        """Forget the previous row."""
        return


def with_gradients(spelling: Spelling, vjp: Function) -> Function:
    """The whole of a spelling as one function, given a JAX-style `vjp`."""
    forward, count, end = spelling.function, spelling.constants, -spelling.cotangents
    if not spelling.differentiate:
        return forward

    def result_and_gradients(*args: Tensor) -> tuple[Tensor, ...]:
        y, pull = vjp(lambda *variables: forward(*args[:count], *variables), *args[count:end])
        return (*y, *pull(args[end:])) if isinstance(y, tuple) else (y, *pull(args[-1]))

    return result_and_gradients


class Gradloom(System):
    def __init__(self) -> None:
        import gradloom

        self.gl = gradloom
        # As for the peers, imports count as start-up. Gradloom would put these off until first use.
        _ = gradloom.jit, gradloom.vjp, gradloom.load, gradloom.ops
        for module in ("gradloom.dsl.parser", "llvmlite.binding"):
            importlib.import_module(module)

    def spellings(self, row: Row) -> Spellings:
        return row.gradloom()

    def bind(self, spelling: Spelling, args: Sequence[Tensor]) -> Call:
        if not spelling.differentiate:
            return partial(spelling.function, *args)  # An op, or already jitted.
        names = parameter_names(spelling.function)[: len(args) - spelling.cotangents]

        def vjp(forward: Function, *variables: Tensor) -> Any:
            return self.gl.vjp(with_names(forward, names[spelling.constants :]), *variables)

        return partial(self.gl.jit(with_names(with_gradients(spelling, vjp), names)), *args)


class GradloomLibrary(Gradloom):
    def spellings(self, row: Row) -> Spellings:
        return row.library()


class Torch(System):
    name = "torch"

    def __init__(self) -> None:
        import torch

        self.torch = torch

    def spellings(self, row: Row) -> Spellings:
        return {name: s for name, s in row.torch().items() if s.only in (None, self.name)}

    def bind(self, spelling: Spelling, args: Sequence[Tensor]) -> Call:
        if spelling.differentiate:
            call = self._with_autograd(spelling, args)
        else:
            call = partial(spelling.function, *args)
        return self._copying_views(call, args) if spelling.copy_views else call

    def _with_autograd(self, spelling: Spelling, args: Sequence[Tensor]) -> Call:
        inputs, cotangents = args[: -spelling.cotangents], args[-spelling.cotangents :]
        variables = [tensor.requires_grad_() for tensor in inputs[spelling.constants :]]
        forward, grad = spelling.function, self.torch.autograd.grad

        def result_and_gradients() -> tuple[Tensor, ...]:
            y = forward(*inputs)
            outputs = y if isinstance(y, tuple) else (y,)
            return *outputs, *grad(outputs, variables, cotangents)

        return result_and_gradients

    def _copying_views(self, call: Call, args: Sequence[Tensor]) -> Call:
        """Gradloom gives every result memory of its own, so PyTorch must do the same."""

        def results() -> tuple[Tensor, ...]:
            returned = call()
            return returned if isinstance(returned, tuple) else (returned,)

        taken = {tensor.untyped_storage().data_ptr() for tensor in args}
        are_views = []
        for tensor in results():
            memory = tensor.untyped_storage()
            are_views.append(memory.data_ptr() in taken or memory.nbytes() < tensor.nbytes)
            taken.add(memory.data_ptr())
        if not any(are_views):
            return call
        dense = self.torch.contiguous_format
        return lambda: tuple(
            tensor.detach().clone(memory_format=dense) if is_view else tensor
            for tensor, is_view in zip(results(), are_views)
        )

    def from_numpy(self, array: Array) -> Tensor:
        return self.torch.from_numpy(array).clone()  # The copy has PyTorch's own alignment.

    def to_numpy(self, tensor: Tensor) -> Array:
        return np.asarray(tensor.detach())


class TorchCompile(Torch):
    name = "torch.compile"

    def __init__(self) -> None:
        super().__init__()
        self.reset()  # Imports the compiler, which is not part of a first call.

    def spellings(self, row: Row) -> Spellings:
        """Autograd compiles two graphs. One, through `torch.func`, can fuse more."""
        spellings = {}
        for name, spelling in super().spellings(row).items():
            spellings[name] = spelling
            if spelling.differentiate:
                whole = with_gradients(spelling, self.torch.func.vjp)
                spellings[f"{name}, one graph"] = replace(
                    spelling, function=whole, differentiate=False
                )
        return spellings

    def bind(self, spelling: Spelling, args: Sequence[Tensor]) -> Call:
        compiled = self.torch.compile(spelling.function, dynamic=False)
        return super().bind(replace(spelling, function=compiled), args)

    def reset(self) -> None:
        self.torch.compiler.reset()


class Jax(System):
    def __init__(self) -> None:
        import jax

        # Handing work to another thread only adds latency when every call is waited for.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        self.jax = jax

    def spellings(self, row: Row) -> Spellings:
        return row.jax()

    def bind(self, spelling: Spelling, args: Sequence[Tensor]) -> Call:
        compiled = self.jax.jit(with_gradients(spelling, self.jax.vjp))

        def call_and_wait() -> Any:
            results = compiled(*args)
            # One executable's results become ready together.
            (results[-1] if isinstance(results, tuple) else results).block_until_ready()
            return results

        return call_and_wait

    def from_numpy(self, array: Array) -> Tensor:
        # Not `jax.numpy.array`, which compiles, and so would warm JAX up for its first call.
        return self.jax.device_put(array.copy(), may_alias=False).block_until_ready()

    def reset(self) -> None:
        self.jax.clear_caches()
        self.jax.config.update("jax_enable_x64", False)  # A row in f64 turns it on.


class Numba(System):
    def __init__(self) -> None:
        import numba

        self.numba = numba

    def spellings(self, row: Row) -> Spellings:
        """With several cores, each is also compiled so that its `prange` uses them."""
        njit, spellings = partial(self.numba.njit, error_model="numpy"), {}
        for name, spelling in row.numba().items():
            loops = spelling.function
            spellings[name] = replace(spelling, function=njit(loops))
            if self.numba.get_num_threads() > 1:
                threaded = njit(loops, parallel=True)
                spellings[f"{name}, parallel"] = replace(spelling, function=threaded)
        return spellings

    def bind(self, spelling: Spelling, args: Sequence[Tensor]) -> Call:
        return partial(spelling.function, *args)


class Direct(System):
    """A library that takes NumPy's arrays, and whose spellings are called as they are."""

    def __init__(self, name: str) -> None:
        self.name = name
        importlib.import_module(name)

    def spellings(self, row: Row) -> Spellings:
        return dict(getattr(row, self.name)())

    def bind(self, spelling: Spelling, args: Sequence[Tensor]) -> Call:
        return partial(spelling.function, *args)


SYSTEMS: dict[str, Callable[[], System]] = {
    "gradloom": Gradloom,
    "library": GradloomLibrary,
    ONE_THREAD: Gradloom,
    "torch": Torch,
    "torch.compile": TorchCompile,
    "jax": Jax,
    "numba": Numba,
    **{name: partial(Direct, name) for name in ("onnxruntime", "numpy", "scipy")},
}
