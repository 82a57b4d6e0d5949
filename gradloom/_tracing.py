"""Runs a Python function on stand-ins for its arrays, which records its graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np

from gradloom._arrays import Argument, Spec, as_argument
from gradloom.compiler.frontend import arithmetic, views
from gradloom.compiler.frontend.calls import call_op, operator_op
from gradloom.compiler.frontend.signatures import match_arguments
from gradloom.compiler.frontend.values import Array, Value, as_array, is_number, number_dtype
from gradloom.compiler.ir.builder import GraphBuilder
from gradloom.compiler.ir.dtypes import DTYPE_NAMES
from gradloom.compiler.ir.expr import Tensor
from gradloom.dsl.diagnostics import Error
from gradloom.dsl.modules import library_lookup

active_trace: ContextVar[Trace | None] = ContextVar("active_trace", default=None)


class Trace:
    """One graph in the making. Transforms nest inside it, so they compose."""

    def __init__(self) -> None:
        self.builder = GraphBuilder()

    @contextmanager
    def active(self) -> Iterator[Trace]:
        token = active_trace.set(self)
        try:
            yield self
        finally:
            active_trace.reset(token)

    def input(self, name: str, argument: Argument) -> Tracer:
        if isinstance(argument, np.ndarray | Spec):
            tensor = self.builder.input(name, argument.shape, DTYPE_NAMES[argument.dtype.name])
        else:
            tensor = self.builder.input(name, (), number_dtype(argument))
        return Tracer(self, Array.of(tensor, is_weak=is_number(argument)))

    def value(self, name: str, value: Any) -> Value:
        """A tracer's array, a number as it is, or any other array as a constant."""
        if isinstance(value, Tracer):
            if value._trace is not self:
                raise Error(_LEAKED)
            return value._array
        argument = as_argument(name, value)
        if isinstance(argument, Spec):
            raise Error(f"`{name}` is a Spec, which has no values. Pass it to `lower`.")
        if not isinstance(argument, np.ndarray):
            return argument
        return Array.of(self.builder.constant(name, argument.copy()))

    def tracer(self, array: Array, name: str = "t") -> Tracer:
        return Tracer(self, array.store(self.builder, name))

    def output(self, name: str, value: Any) -> Tensor:
        array = as_array(self.value(name, value)).settled()
        return array.store(self.builder, name).stored


_LEAKED = (
    "a traced value is used outside the call that made it\n"
    "Return it from the function, instead of keeping it in a global or an attribute."
)


def _operator(
    combine: Callable[[str, Value, Value], Value], symbol: str, is_reflected: bool = False
) -> Callable[[Tracer, Any], Any]:
    def method(self: Tracer, other: Any) -> Any:
        if other is None or isinstance(other, str):
            return NotImplemented
        trace = self._live_trace()
        operands = [self._array, trace.value("constant", other)]
        left, right = operands[::-1] if is_reflected else operands
        if op := operator_op(symbol, left, right):
            return trace.tracer(
                call_op(trace.builder, op, match_arguments(op.syntax, [left, right], {}))
            )
        return trace.tracer(combine(symbol, left, right))

    return method


def _arithmetic(symbol: str) -> Sequence[Callable[[Tracer, Any], Any]]:
    return _operator(arithmetic.binary, symbol), _operator(arithmetic.binary, symbol, True)


def _logical(symbol: str, left: Value, right: Value) -> Value:
    return (arithmetic.both if symbol == "&" else arithmetic.either)(left, right)


class Tracer:
    """An array whose shape and type are known, but not its values."""

    __array_ufunc__ = None  # has NumPy leave `array * tracer` to us

    def __init__(self, trace: Trace, array: Array) -> None:
        self._trace, self._array = trace, array

    def _live_trace(self) -> Trace:
        if active_trace.get() is not self._trace:
            raise Error(_LEAKED)
        return self._trace

    def _derived(self, array: Array) -> Tracer:
        return self._live_trace().tracer(array)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self._array.stored.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._array.settled().dtype.numpy

    @property
    def T(self) -> Tracer:
        return self._derived(views.transposed(self._array, range(self.ndim)[::-1]))

    __add__, __radd__ = _arithmetic("+")
    __sub__, __rsub__ = _arithmetic("-")
    __mul__, __rmul__ = _arithmetic("*")
    __truediv__, __rtruediv__ = _arithmetic("/")
    __floordiv__, __rfloordiv__ = _arithmetic("//")
    __mod__, __rmod__ = _arithmetic("%")
    __pow__, __rpow__ = _arithmetic("**")
    __matmul__, __rmatmul__ = _arithmetic("@")
    __lt__ = _operator(arithmetic.compare, "<")
    __le__ = _operator(arithmetic.compare, "<=")
    __gt__ = _operator(arithmetic.compare, ">")
    __ge__ = _operator(arithmetic.compare, ">=")
    __eq__ = _operator(arithmetic.compare, "==")
    __ne__ = _operator(arithmetic.compare, "!=")
    __and__ = __rand__ = _operator(_logical, "&")
    __or__ = __ror__ = _operator(_logical, "|")

    def __neg__(self) -> Tracer:
        return self._derived(arithmetic.unary("-", self._array))

    def __pos__(self) -> Tracer:
        return self

    def __invert__(self) -> Tracer:
        return self._derived(arithmetic.unary("not", self._array))

    def __abs__(self) -> Any:
        trace, op = self._live_trace(), library_lookup("abs")
        assert op is not None
        return trace.tracer(call_op(trace.builder, op, {"x": self._array}))

    def __getitem__(self, key: Any) -> Tracer:
        items = key if isinstance(key, tuple) else (key,)
        for item in items:
            is_basic = item is None or item is ... or isinstance(item, slice | int | np.integer)
            if not is_basic or isinstance(item, bool):
                raise Error(
                    f"a traced array takes integers, slices, None and `...`; got {item!r:.60}\n"
                    "To look up positions from an array, use `gl.ops.gather`."
                )
        return self._derived(views.sliced(self._array, items))

    def __len__(self) -> int:
        if not self.shape:
            raise Error("a scalar has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tracer]:
        return (self[position] for position in range(len(self)))

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise Error("a traced array cannot be changed. Compute a new one, with `gl.ops.where` say.")

    def _has_no_value(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Error(
            f"{self!r} has no value yet, so Python or NumPy cannot use it\n"
            "Use `gl.ops` on it, and `gl.ops.where` in place of `if`; or list the argument in "
            "`static_argnums`."
        )

    __bool__ = __int__ = __float__ = __index__ = __array__ = _has_no_value

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.shape)}>"
