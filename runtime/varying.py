"""Machine code for sizes that vary, as a Python function that reads them off its arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gradloom.dsl.diagnostics import Error
from gradloom.runtime.call import Builtin
from gradloom.runtime.executable import Slot
from gradloom.runtime.formulas import Variable, evaluate, formula_text, names_in, sizes_text

_MOST_SHAPES = 1024  # for which a call is kept ready

Shapes = tuple[tuple[int, ...], ...]
# From the slots of the inputs and the outputs, and the value of each size.
Prepare = Callable[[Sequence[Slot], Sequence[Slot], Mapping[str, int]], Builtin]


class UnfitSizes(Error):
    """The code cannot take the sizes of a call, and nothing has run."""


def bounds_note(variables: Sequence[Variable]) -> str:
    """Follows a complaint about the size of a workspace."""
    bounds = sizes_text({variable.name: variable.max for variable in variables})
    return bounds and (
        f"\nEvery call has room for the `max` of each Dim: {bounds}. A lower `max` needs less."
    )


def sized(slot: Slot, sizes: Mapping[str, int]) -> Slot:
    """At sizes that make one negative, the code refuses to run."""
    return replace(slot, shape=tuple(max(evaluate(n, sizes), 0) for n in slot.shape))


def _declines(*arguments: Any) -> None:
    return None


@dataclass
class VaryingCall:
    """As `Executable.call`, except that sizes which the code cannot take are an error.

    The shapes of its slots hold formulas. All sizes share the code, but each has a plan of its own.
    """

    reader: SizeReader
    outputs: Sequence[Slot]
    prepare: Prepare
    _latest: Builtin = field(default_factory=lambda: _declines)
    _by_shapes: dict[Shapes, Builtin] = field(default_factory=dict)

    def __call__(self, *arguments: Any) -> Any:
        if (results := self._latest(*arguments)) is not None:
            return results
        shapes = tuple([x.shape if type(x) is np.ndarray else () for x in arguments])
        if (call := self._by_shapes.get(shapes)) is None:
            if not self.reader.could_fit(shapes):
                return None
            if len(self._by_shapes) >= _MOST_SHAPES:
                self._by_shapes = {}
            call = self._by_shapes[shapes] = self._prepared(shapes)
        self._latest = call
        return call(*arguments)

    def _prepared(self, shapes: Shapes) -> Builtin:
        sizes = self.reader.read(shapes)
        inputs = [sized(slot, sizes) for slot in self.reader.inputs]
        return self.prepare(inputs, [sized(slot, sizes) for slot in self.outputs], sizes)


@dataclass(frozen=True)
class SizeReader:
    """Finds the sizes of a call from the shapes of its inputs."""

    name: str
    variables: Sequence[Variable]
    names: Sequence[str]  # of the inputs
    inputs: Sequence[Slot]

    def could_fit(self, shapes: Shapes) -> bool:
        return len(shapes) == len(self.inputs) and all(
            len(shape) == len(slot.shape)
            and all(n == wanted or type(wanted) is not int for n, wanted in zip(shape, slot.shape))
            for shape, slot in zip(shapes, self.inputs)
        )

    def read(self, shapes: Shapes, others: Mapping[str, int] | None = None) -> dict[str, int]:
        """`others` are sizes that these inputs do not tell."""
        sizes = dict(others or {})
        for variable in self.variables:
            sizes[variable.name] = self._read(variable, shapes, sizes)
        for position, (shape, slot) in enumerate(zip(shapes, self.inputs)):
            for axis, formula in enumerate(slot.shape):
                if shape[axis] != evaluate(formula, sizes):
                    raise self._disagreement(position, axis, shapes, sizes)
        return sizes

    def _read(self, variable: Variable, shapes: Shapes, known: Mapping[str, int]) -> int:
        name, position, axis = variable.name, variable.input, variable.axis
        length, scale = shapes[position][axis], evaluate(variable.scale, known)
        value, excess = divmod(length - evaluate(variable.offset, known), scale)
        formula = formula_text(self.inputs[position].shape[axis])
        given = f"{self.name}: {self._place(position, axis, shapes)}"
        if excess:
            raise UnfitSizes(f"{given}, which is not {formula} for any whole `{name}`")
        if not variable.min <= value <= variable.max:
            limit = (
                f"at least {variable.min}" if value < variable.min else f"at most {variable.max}"
            )
            raise UnfitSizes(f"{given}, so `{name}` is {value}, but it must be {limit}")
        return value

    def _disagreement(
        self, position: int, axis: int, shapes: Shapes, sizes: Mapping[str, int]
    ) -> Error:
        formula = self.inputs[position].shape[axis]
        sources = [
            f"`{v.name}` is {sizes[v.name]}, as {self._place(v.input, v.axis, shapes)}"
            for v in self.variables
            if v.name in names_in(formula)
        ]
        wanted = f"{formula_text(formula)} = {evaluate(formula, sizes)}"
        problem = f"{self._place(position, axis, shapes)}, but must be {wanted}"
        return UnfitSizes(f"{self.name}: {problem}\n{'; '.join(sources)}.")

    def _place(self, position: int, axis: int, shapes: Shapes) -> str:
        return f"axis {axis} of `{self.names[position]}` has the size {shapes[position][axis]}"
