"""`Dim`, and the sizes that follow from one, as Python code sees them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np

from gradloom._values.quoting import quoted
from gradloom.compiler.ir import index
from gradloom.compiler.ir.index import Index, Shape, index_of, size_of
from gradloom.compiler.ir.sizes import at_most, divided, long_division, undecided
from gradloom.dsl.diagnostics import Error
from gradloom.dsl.limits import MOST_ELEMENTS


def _arithmetic(symbol: str, is_reflected: bool = False) -> Callable[[Size, Any], Any]:
    def method(self: Size, other: Any) -> Any:
        if not isinstance(other, int | np.integer | Size):
            return self._as_number(symbol, other, is_reflected)
        # In a traced function, the size of an array can do more than the Dim that it closes over.
        owner = other if isinstance(other, Size) and type(other) not in (Dim, Size) else self
        left, right = (index_of(unwrapped(x)) for x in (self, other))
        return owner._whole(symbol, *((right, left) if is_reflected else (left, right)))

    return method


def _comparison(symbol: str) -> Callable[[Size, Any], Any]:
    def method(self: Size, other: Any) -> Any:
        if isinstance(other, float | np.floating):
            outcomes = {_COMPARISONS[symbol](end, other) for end in (self.low, self.high)}
            if symbol in ("==", "!=") and self.low <= other <= self.high:
                outcomes = {True, False}
        elif isinstance(other, int | np.integer | Size):
            gap = self.index - unwrapped(other)
            signs = [
                (-1, at_most(0, gap)),
                (0, at_most(1, gap) or at_most(gap, -1)),
                (1, at_most(gap, 0)),
            ]
            outcomes = {_COMPARISONS[symbol](s, 0) for s, is_excluded in signs if not is_excluded}
        else:
            return NotImplemented
        if len(outcomes) > 1:
            self._refuse(f"cannot tell whether {self} {symbol} {other}", other)
        return bool(outcomes.pop())

    return method


_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_RING = {"+": operator.add, "-": operator.sub, "*": operator.mul}


class Size:
    """An integer that each call decides. Nothing is guessed about it."""

    __array_priority__ = 1  # a NumPy scalar leaves the arithmetic to it

    def __init__(self, value: Index) -> None:
        self.index, self.low, self.high = value, value.low, value.high

    @classmethod
    def of(cls, size: index.Size) -> Any:
        """An int if it does not vary."""
        return value if isinstance(value := size_of(size), int) else cls(value)

    def _whole(self, symbol: str, left: Index, right: Index) -> Any:
        if symbol in _RING:
            return Size.of(_RING[symbol](left, right))
        if not right.varies and right.low:
            return Size.of(left // right.low if symbol == "//" else left % right.low)
        whole, rest = long_division(left, right) if right.varies else (left, left)
        if not at_most(1, right):
            raise Error(f"cannot divide {left} by {right}, which may be 0 or less")
        return Size.of(
            ((whole, rest) if size_of(rest) == 0 else divided(left, right))[symbol == "%"]
        )

    def _as_number(self, symbol: str, other: Any, is_reflected: bool) -> Any:
        if not isinstance(other, float | np.floating | int | np.integer | Size):
            return NotImplemented
        raise Error(
            f"`{symbol}` of {self} and {other} is not a size\n"
            "Sizes have +, -, *, // and %. Those of a traced array are numbers too."
        )

    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", True)
    __floordiv__, __rfloordiv__ = _arithmetic("//"), _arithmetic("//", True)
    __mod__, __rmod__ = _arithmetic("%"), _arithmetic("%", True)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ["<", "<=", ">", ">="])
    __eq__, __ne__ = _comparison("=="), _comparison("!=")

    def __truediv__(self, other: Any) -> Any:
        return self._as_number("/", other, False)

    def __rtruediv__(self, other: Any) -> Any:
        return self._as_number("/", other, True)

    def __pow__(self, other: Any) -> Any:
        if isinstance(other, int) and 0 <= other <= 4:
            return self ** (other - 1) * self if other else 1
        return self._as_number("**", other, False)

    def __rpow__(self, other: Any) -> Any:
        return self._as_number("**", other, True)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Size:
        return self

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __hash__(self) -> int:
        return hash(self.index)

    def __index__(self) -> NoReturn:
        self._refuse(f"Python needs a fixed number here, such as for `range`, but got {self}")

    __int__ = __float__ = __index__

    def _refuse(self, problem: str, other: Any = 0) -> NoReturn:
        reason = undecided([self.index, other.index if isinstance(other, Size) else 0])
        raise UnknownSize(
            f"{problem}: {reason}\n"
            "Narrow the bounds of the Dim, or leave the size to ops, which take it as it is."
        )

    def __repr__(self) -> str:
        return repr(self.index)


class UnknownSize(Error):
    """Python asks about a size what only a call can answer."""


class Dim(Size):
    """A size that varies from call to call, from `min` to `max`, for the shape of a `Spec`.

    The code is fastest near the `typical` size.
    """

    def __init__(self, name: str, max: int, min: int = 1, typical: int | None = None) -> None:
        if not isinstance(name, str) or not name.isidentifier():
            raise Error(f"Dim: `name` must be an identifier such as 'n', got {quoted(name)}")
        low, high = _bound("min", min, 0, MOST_ELEMENTS), _bound("max", max, 0, MOST_ELEMENTS)
        if low >= high:
            hint = f"For a size that never varies, write {low} itself." if low == high else ""
            raise Error(
                f"Dim: `max` must exceed `min`, but they are {high} and {low}\n{hint}".strip()
            )
        # Two thirds of the way up, on a scale of ratios.
        usual = round((low or 1) ** (1 / 3) * high ** (2 / 3))
        usual = usual if typical is None else _bound("typical", typical, low, high)
        super().__init__(index.Dim(str(name), low, high, usual))
        self.name, self.min, self.max, self.typical = name, low, high, usual


def _bound(name: str, value: Any, low: int, high: int) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | np.integer)
        or not low <= value <= high
    ):
        raise Error(f"Dim: `{name}` must be an int from {low} to {high}, got {quoted(value)}")
    return int(value)


def unwrapped(size: Any) -> index.Size:
    """It raises TypeError for what is no integer."""
    return size.index if isinstance(size, Size) else operator.index(size)


def unwrapped_shape(shape: Iterable[Any]) -> Shape:
    return tuple(map(unwrapped, shape))
