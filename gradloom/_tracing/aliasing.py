"""Which traced arrays would share memory in NumPy, so that a write to one shows in the others.

A graph has values and no memory. A write gives its array a new value, and hands that on to the
array that it is a view of. Any other view is derived again when it is next read.
"""

from __future__ import annotations

import itertools
import warnings
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from gradloom.compiler.frontend import views
from gradloom.compiler.frontend.selections import Selection
from gradloom.compiler.frontend.updates import updated
from gradloom.compiler.frontend.values import Array
from gradloom.compiler.ir.builder import GraphBuilder
from gradloom.compiler.ir.index import Shape
from gradloom.dsl.diagnostics import Error


@dataclass(frozen=True)
class View:
    """How an array follows from its base. Without `read`, only NumPy's strides could tell."""

    name: str
    read: Callable[[Array], Array] | None = None
    write: Callable[[GraphBuilder, Array, Array], Array] | None = None  # old base, new view
    is_read_only: bool = False


def widest(array: Array) -> Array:
    """A weak array with the type that NumPy would have given it."""
    return array.to(array.dtype) if array.is_weak else array


def sliced(where: Selection) -> View:
    def write(builder: GraphBuilder, base: Array, new: Array) -> Array:
        return updated(builder, widest(base), where, "set", new)

    return View("a slice", where.of, write)


def transposed(order: list[int]) -> View:
    return View(
        "a transpose",
        lambda base: views.transposed(base, order),
        lambda _, base, new: views.transposed(new, views.inverse(order)),
    )


def reshaped(shape: Shape) -> View:
    return View(
        "a reshape",
        lambda base: views.reshaped(base, shape),
        lambda _, base, new: views.reshaped(new, base.shape),
    )


class Rebinding:
    """A `v += y`, which NumPy would have carried out in the memory of `v`."""

    def __init__(self, symbol: str, frame: FrameType) -> None:
        self._symbol, self._place = symbol, (frame.f_code.co_filename, frame.f_lineno)
        self.is_settled = False  # by a warning, or by storing the result as `b[i] += y` does
        self.unread: weakref.ref[Any] | None = None  # the array with its result, until it is read

    @property
    def is_discarded(self) -> bool:
        """Then it was written only for its effect on `v`, as in `for w in weights: w -= step`."""
        return self.unread is not None and self.unread() is None

    def warn(self) -> None:
        if not self.is_settled:
            self.is_settled = True
            problem = (
                f"`{self._symbol}=` gives the name a new traced array. In NumPy it would also "
                "change an array that shares its memory, and that one is read afterwards. "
                f"Write `v[...] {self._symbol}= y` to change both, or `v = v {self._symbol} y`."
            )
            warnings.warn_explicit(problem, RuntimeWarning, *self._place)


class Cell:
    """The present value of one traced array."""

    def __init__(self, array: Array, owner: Any) -> None:
        self.array = array  # out of date, if it is a view
        self.owner = owner  # who may write to it; nobody, for an argument
        self.is_row_major = False  # whether NumPy's array is sure to be
        self._link: tuple[Cell, View] | None = None
        self._derived_from: Array | None = None
        self._lost_to: View | None = None  # a write that may or may not have reached it
        self._views: list[Cell] = []
        self._missed: list[Rebinding] = []
        self._rebound: Rebinding | None = None  # the last one of this very array

    def follow(self, base: Cell, view: View) -> None:
        self._link, self._derived_from, self.owner = (base, view), base.array, base.owner
        base._views.append(self)

    @property
    def is_contiguous(self) -> bool:
        return self.is_row_major or (not self._link and len(self.array.shape) <= 1)

    def read(self) -> Array:
        while self._missed:
            self._missed.pop().warn()
        if self._rebound and self._rebound.is_discarded:
            self._rebound.warn()
        return self.present()

    def present(self) -> Array:
        for cell in reversed([self, *self._bases()]) if self._link else [self]:
            cell._refresh()
        return self.array

    def _refresh(self) -> None:
        if self._lost_to:
            raise _uncertain(self._lost_to)
        if self._link and (base := self._link[0].array) is not self._derived_from:
            if not (view := self._link[1]).read:
                raise _uncertain(view)
            self.array, self._derived_from = view.read(base), base

    def write(self, builder: GraphBuilder, array: Array) -> None:
        self.present()
        chain = [self, *self._bases()]
        for view in (cell._link[1] for cell in chain if cell._link):
            if view.is_read_only:
                raise Error(f"{view.name} is read-only, as in NumPy\nTake a `.copy()` first.")
        self.array = array
        for cell, base in itertools.pairwise(chain):
            assert cell._link
            if not (view := cell._link[1]).write:
                cell._link, chain[-1]._lost_to = None, view
                return
            changed = view.write(builder, base.array, cell.array)
            base.array = cell._derived_from = changed.store(builder, "t")

    def miss(self, rebinding: Rebinding) -> None:
        """Tells the arrays that are sure to overlap this one."""
        self._rebound, cells = rebinding, list(self._views)
        for cell in cells:
            cells += cell._views
        for cell in (*cells, *self._bases()):
            cell._missed.append(rebinding)

    def _bases(self) -> Iterator[Cell]:
        cell = self
        while cell._link:
            yield (cell := cell._link[0])


def _uncertain(view: View) -> Error:
    return Error(
        f"cannot tell whether an earlier assignment changed this array: {view.name} may share "
        "memory with the array that it was made from, and one of the two was written to\n"
        "Take a `.copy()` to keep them apart, or make the view after the assignment."
    )
