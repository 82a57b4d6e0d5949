"""What the adapters share: one flat function for each kind of call."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, NoReturn

import numpy as np

from gradloom._adapters.flat_function import FlatFunction
from gradloom._api.jit import STATIC_HINT, JitArguments, jit
from gradloom._api.pickling import picklable
from gradloom._native.variants import Variants
from gradloom._tracing.parameters import Function, function_name, require_function
from gradloom._tracing.trace import Input
from gradloom._values.dataclass_nodes import registration_hint
from gradloom._values.foreign_arrays import unsupported_type
from gradloom._values.spec import Spec
from gradloom._values.traced import TracedArray
from gradloom._values.trees import Structure
from gradloom.compiler.frontend.values import Array
from gradloom.compiler.ir.dtypes import DTYPE_NAMES, dtype_of
from gradloom.compiler.ir.expr import Tensor
from gradloom.dsl.diagnostics import Error


class AdaptedFunction(ABC):
    """A function of trees of a framework's arrays."""

    def __init__(
        self, transform: Function, fn: Function, static_argnums: int | Sequence[int]
    ) -> None:
        require_function(transform.__name__, fn)
        functools.update_wrapper(self, fn, assigned=["__doc__"], updated=())
        self.__name__ = self.__qualname__ = function_name(fn)
        self._fn, self._static_argnums = fn, static_argnums
        self._transform, self._jitted = transform, jit(fn, static_argnums)
        self._variants = Variants[tuple[FlatFunction, Structure]](self.__name__)

    @abstractmethod
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    @abstractmethod
    def _describe(self, name: str, leaf: Any) -> tuple[Spec, bool]:
        """The array that stands for a leaf, and whether it is a number, which widens nothing."""

    def _variant(self, call: JitArguments, kinds: Hashable) -> tuple[FlatFunction, Structure]:
        """With the tree that its results fill. Leaves of equal `kinds` have equal descriptions."""
        key = call.form(), kinds
        if (found := self._variants.get(key)) is None:
            self._variants.add(key, found := self._trace(call))
        return found

    def _trace(self, call: JitArguments) -> tuple[FlatFunction, Structure]:
        graph, structure = call.trace(list(map(self._input, call.names, call.leaves)))
        if graph.tokens:
            raise Error(
                f"{self._transform.__name__}: {self.__name__} calls `debug_print`, but the "
                "framework may drop, repeat or reorder calls\n"
                "Return the values, and print them there."
            )
        return FlatFunction(self.__name__, graph), structure

    def _input(self, name: str, leaf: Any) -> Input:
        spec, is_number = self._describe(name, leaf)
        if (dtype := dtype_of(spec.dtype)).is_narrow:
            return spec
        return Array.of(Tensor(name, spec.shape, dtype), is_number)

    def _spec(self, name: str, shape: Sequence[int], dtype: str) -> Spec:
        if dtype not in DTYPE_NAMES:
            self._refuse(name, unsupported_type(dtype))
        return Spec(shape, dtype)

    def _refuse_as_data(self, name: str, leaf: Any, expected: str) -> NoReturn:
        if isinstance(leaf, TracedArray):
            adapter = self._transform.__name__
            self._refuse(name, f"is traced by Gradloom. Call what you gave to `{adapter}` instead.")
        problem = f"must be {expected} or a number, got {type(leaf).__name__}"
        hint = "Convert it first." if isinstance(leaf, np.ndarray) else STATIC_HINT
        self._refuse(name, f"{problem}{registration_hint(leaf)}\n{hint}")

    def _refuse(self, name: str, problem: str) -> NoReturn:
        raise Error(f"{self.__name__}: `{name}` {problem}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return self._transform, (picklable(self._fn), self._static_argnums)

    def __repr__(self) -> str:
        return f"<{self._transform.__name__} of {self._fn!r}>"
