"""The stand-in for an array, on which a function is run to record its graph."""

from __future__ import annotations

import importlib
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partialmethod
from types import MethodType
from typing import Any, NoReturn, Protocol

import numpy as np

from gradloom._tracing import aliasing, refusals
from gradloom._tracing.aliasing import Cell, Rebinding, View
from gradloom._tracing.operators import EQUALITIES, ORDERINGS, as_arange, combined, is_weak_with
from gradloom._tracing.refusals import NoSuchAttribute, NotASequence
from gradloom._tracing.subscripts import gives_a_view, items_of
from gradloom._values.sizes import SymbolicSize
from gradloom._values.traced import TracedArray
from gradloom._values.trees import flatten
from gradloom._values.ufuncs import REFLECTED
from gradloom.compiler.frontend import arithmetic
from gradloom.compiler.frontend.selections import Selection, selection
from gradloom.compiler.frontend.updates import updated
from gradloom.compiler.frontend.values import Array, Value, as_array
from gradloom.compiler.ir.builder import GraphBuilder
from gradloom.compiler.ir.dtypes import BOOL, Number, dtype_of
from gradloom.compiler.ir.index import Index
from gradloom.compiler.ir.shapes import volume
from gradloom.dsl.diagnostics import Error


class Recorder(Protocol):
    """What a tracer needs of the `Trace` that made it."""

    builder: GraphBuilder
    label: str | None

    @property
    def home(self) -> Recorder: ...
    def innermost(self) -> Recorder: ...
    def array(self, name: str, value: Any) -> Array: ...
    def operand(self, name: str, value: Any) -> Array | Number: ...
    def weak(self, name: str, numbers: Any) -> Array: ...
    def call(self, name: str, **arguments: Any) -> Array: ...
    def tracer(self, value: Value) -> Tracer: ...
    def size(self, size: int | Index) -> Any: ...


def holds_tracers(value: Any) -> bool:
    """Whether it is a list with some, or what `np.array` makes of a list of traced floats."""
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(
            isinstance(x, Tracer | SymbolicSize) for x in value.flat
        )
    leaves = flatten(value)[0] if isinstance(value, list | tuple) else ()
    return any(isinstance(x, Tracer | SymbolicSize) or holds_tracers(x) for x in leaves)


def described(array: Array) -> str:
    """As a caller from Python sees it, such as `float32[8, n]`."""
    return f"{array.settled().dtype.numpy}{list(array.shape)}"


def refuse_narrow_arithmetic(*operands: Any) -> None:
    for dtype in (x._numpy_type for x in operands if isinstance(x, Tracer)):
        if dtype is not None:
            raise Error(
                f"NumPy would compute in {dtype}, which in compiled code is only for storage\n"
                f"Convert the array first, with `.astype(np.{dtype_of(dtype).wide.value})`."
            )


def _makes_floats_of_integers(*operands: Any) -> bool:
    """As dequantising does. NumPy then wraps nothing either."""
    types = [getattr(x, "_numpy_type", None) or getattr(x, "dtype", type(x)) for x in operands]
    is_wide_float = (dtype in (float, np.float32, np.float64) for dtype in types)
    return any(is_wide_float) and any(getattr(dtype, "kind", "") in ("i", "u") for dtype in types)


def _numpy() -> Any:
    """NumPy's functions are written with ops, which in turn need this module."""
    return importlib.import_module("gradloom._numpy")


_Method = Callable[["Tracer", Any], Any]


def _operator(symbol: str, is_reflected: bool = False) -> _Method:
    def method(self: Tracer, other: Any) -> Any:
        if symbol in EQUALITIES and (other is None or isinstance(other, str)):
            return NotImplemented
        trace = self._trace.innermost()
        if not _makes_floats_of_integers(self, other):
            refuse_narrow_arithmetic(self, other)
        positions = as_arange(other) if symbol in ORDERINGS else None
        if is_weak_with(self._array, symbol, other):
            other = Tracer(trace, trace.weak("operand", other))
        operands = [self._array, positions or trace.operand("operand", other)]
        left, right = operands[::-1] if is_reflected else operands
        result = trace.tracer(combined(trace.builder, symbol, left, right, trace.label))
        if symbol in ("+", "*") and not result._cell.array.dtype.is_float:
            result._counts_bools = all(
                as_array(operand).dtype is BOOL or (isinstance(x, Tracer) and x._counts_bools)
                for x, operand in zip((self, other), operands)
            )
        return result

    return method


def _arithmetic(symbol: str, name: str) -> Sequence[_Method]:
    """The plain method, the reflected one, and the augmented one, which only rebinds."""

    def augmented(self: Tracer, other: Any) -> Any:
        unread = [earlier for earlier in self._rebindings[:_MOST_REBINDINGS] if earlier.unread]
        result = getattr(self, f"__{name}__")(other)
        if self.ndim and isinstance(result, Tracer):
            rebinding = Rebinding(symbol, sys._getframe(1))
            self._cell.miss(rebinding)
            result._rebindings = rebinding, *self._rebindings[:_MOST_REBINDINGS]
            for each in (rebinding, *unread):
                each.unread = weakref.ref(result)
        return result

    return _operator(symbol), _operator(symbol, True), augmented


_MOST_REBINDINGS = 16  # in a row, before the result is stored; a loop may have any number


class Tracer(TracedArray):
    """An array whose shape and type are known, but not its values."""

    _counts_bools = False  # it is a sum or a product of bools, which in NumPy is a bool too
    _numpy_type: np.dtype[Any] | None = None  # a narrow one, in which NumPy would compute with it
    _rebindings: tuple[Rebinding, ...] = ()  # those that it is the result of

    def __init__(self, trace: Recorder, array: Array, is_argument: bool = False) -> None:
        self._trace, self._cell = trace, Cell(array, None if is_argument else trace)

    @property
    def _array(self) -> Array:
        for rebinding in self._rebindings:
            rebinding.unread = None
        if (array := self._cell.read()).tensor is None:  # a view, derived again
            self._cell.array = array = array.store(self._trace.home.builder, "t")
        return array

    def _derived(self, value: Value) -> Tracer:
        return self._trace.innermost().tracer(value)

    def _widened(self) -> Tracer:
        """The same values, which no update, carry or result rounds to a narrow type."""
        array = self._cell.array
        return self._derived(self._array.to(array.dtype)) if array.storage else self

    def _viewed(self, view: View, values: Tracer | None = None) -> Tracer:
        """`values` are needed if the view cannot compute them."""
        array = self._array if values is None else values._array
        result = self._derived(view.read(array) if view.read else array)
        result._cell.follow(self._cell, view)
        result._numpy_type = self._numpy_type
        return result

    @property
    def shape(self) -> tuple[Any, ...]:
        """Of ints, but for the sizes that vary."""
        return tuple(map(self._trace.size, self._cell.array.shape))

    @property
    def ndim(self) -> int:
        return len(self._cell.array.shape)

    @property
    def size(self) -> Any:
        return self._trace.size(volume(self._cell.array.shape))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._cell.array.settled().dtype.numpy

    @property
    def T(self) -> Tracer:
        return self._viewed(aliasing.transposed([*reversed(range(self.ndim))]))

    __add__, __radd__, __iadd__ = _arithmetic("+", "add")
    __sub__, __rsub__, __isub__ = _arithmetic("-", "sub")
    __mul__, __rmul__, __imul__ = _arithmetic("*", "mul")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("/", "truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic("//", "floordiv")
    __mod__, __rmod__, __imod__ = _arithmetic("%", "mod")
    __pow__, __rpow__, __ipow__ = _arithmetic("**", "pow")
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic("@", "matmul")
    __and__, __rand__, __iand__ = _arithmetic("&", "and")
    __or__, __ror__, __ior__ = _arithmetic("|", "or")
    __xor__, __rxor__, __ixor__ = _arithmetic("^", "xor")
    __lshift__, __rlshift__, __ilshift__ = _arithmetic("<<", "lshift")
    __rshift__, __rrshift__, __irshift__ = _arithmetic(">>", "rshift")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ORDERINGS)
    __eq__, __ne__ = map(_operator, EQUALITIES)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __neg__(self) -> Tracer:
        refuse_narrow_arithmetic(self)
        return self._derived(arithmetic.primitive("neg", self._array))

    def __invert__(self) -> Tracer:
        self._refuse_counted_bools("`~`")
        refuse_narrow_arithmetic(self)
        return self._derived(arithmetic.unary("~", self._array))

    def __abs__(self) -> Tracer:
        refuse_narrow_arithmetic(self)
        return self._derived(self._trace.innermost().call("abs", x=self._array))

    def __round__(self, ndigits: int | None = None) -> Any:
        return self.round().astype(int) if ndigits is None else self.round(ndigits)

    def __copy__(self) -> Tracer:
        copy = self._derived(self._array)
        copy._counts_bools, copy._numpy_type = self._counts_bools, self._numpy_type
        return copy

    __pos__ = __copy__

    def __deepcopy__(self, memo: Any) -> Tracer:
        return self.__copy__()  # a copy of its trace would belong to no call

    def _refuse_counted_bools(self, use: str) -> None:
        if self._counts_bools:
            raise Error(
                f"`+` and `*` of traced bools give integers, so {use} would not see a mask\n"
                "Combine masks with `&` and `|`. For integers, write `.astype(int)`."
            )

    def __getitem__(self, key: Any) -> Tracer:
        where = self._selected(key)
        if gives_a_view(key, where.shape):
            return self._viewed(aliasing.sliced(where))
        result = self._derived(where.of(self._array))
        result._numpy_type = self._numpy_type
        return result

    def _selected(self, key: Any) -> Selection:
        trace, shape = self._trace.innermost(), self._cell.array.shape
        return selection(trace.builder, shape, items_of(key, shape, trace.array))

    def __setitem__(self, key: Any, values: Any) -> None:
        _numpy().assign(self, key, values)

    def _write(self, key: Any, values: Tracer) -> None:
        trace, owner = self._trace.innermost(), self._cell.owner
        if not owner or owner.home is not trace:
            raise Error(refusals.WRITES_OUTSIDE if owner else refusals.WRITES_AN_ARGUMENT)
        old = aliasing.widest(self._cell.present())
        new = updated(trace.builder, old, self._selected(key), "set", values._array)
        self._cell.write(trace.builder, trace.tracer(new)._array)

    def __delitem__(self, key: Any) -> NoReturn:
        raise Error("an array cannot lose elements. Compute a new one, with `np.delete`.")

    @property
    def at(self) -> At:
        """`x.at[key].set(values)` is `x`, except where `x[key]` is."""
        return At(self)

    def __len__(self) -> int:
        if not self.shape:
            raise NotASequence("a traced scalar has no length and no items. Check `.ndim` first.")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Tracer]:
        return (self[position] for position in range(len(self)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise NoSuchAttribute(f"a traced array has no attribute `{name}`")
        member = _numpy().member(self, name)
        return member.__get__(self) if isinstance(member, property) else MethodType(member, self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            super().__setattr__(name, value)
        else:
            _numpy().set_member(self, name, value)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *_numpy().MEMBERS]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if name in REFLECTED and method == "__call__" and not options and inputs[1] is self:
            return getattr(self, REFLECTED[name])(inputs[0])
        return _numpy().call_ufunc(self, ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _numpy().call_function(self, function, args, kwargs)

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        return _numpy().namespace(api_version)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        """Floats may be objects in an array, as in `np.array([dx, dy])`."""
        if self.ndim or self.dtype.kind != "f" or dtype not in (None, object):
            self._has_no_value(refusals.CONVERTED)
        array = np.empty((), object)
        array[()] = +self
        return array

    def __format__(self, spec: str) -> str:
        return self._has_no_value(refusals.PRINTED) if spec else repr(self)

    def _has_no_value(self, hint: str) -> NoReturn:
        self._trace.innermost()
        raise refusals.no_value(repr(self), self._cell.array, self._trace.builder, hint)

    def __float__(self) -> NoReturn:
        self._has_no_value(refusals.AS_A_NUMBER)

    def __bool__(self, *args: Any) -> NoReturn:
        self._has_no_value(refusals.BRANCHED_ON)

    __int__ = __complex__ = __trunc__ = __float__
    __index__ = __hash__ = __bool__

    def __repr__(self) -> str:
        return f"<traced {described(self._cell.array)}>"


@dataclass(frozen=True)
class At:
    """Each method returns a new array, which takes over the memory of an old one that is dead."""

    _tracer: Tracer
    _selection: Selection | None = None

    def __getitem__(self, key: Any) -> At:
        if self._selection:
            raise Error("`.at` takes one key. Write `x.at[i, j]` for `x.at[i][j]`.")
        return At(self._tracer, self._tracer._selected(key))

    def _update(self, reducer: str, values: Any) -> Tracer:
        if not self._selection:
            raise Error("`.at` needs a key, as in `x.at[i].set(values)`")
        trace, array = self._tracer._trace.innermost(), self._tracer._array.settled()
        given = as_array(trace.operand("values", values))
        return trace.tracer(updated(trace.builder, array, self._selection, reducer, given))

    set, add = partialmethod(_update, "set"), partialmethod(_update, "add")
    min, max = partialmethod(_update, "min"), partialmethod(_update, "max")
    multiply = partialmethod(_update, "mul")
