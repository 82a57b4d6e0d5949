"""The two shapes of branching that the math functions need."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gradloom.compiler.codegen.builder import I1, Value, constant
from gradloom.compiler.codegen.math.formula import Function, Lanes, Mask, where


def replace_rare_lanes(
    is_rare: Mask, usual: Sequence[Lanes], compute: Callable[[], Sequence[Lanes]]
) -> list[Value]:
    """Takes the rare lanes from `compute`, whose code runs only when there is one."""
    function = is_rare.function
    before, rare, after = function.block, function.fresh("rare"), function.fresh("usual")
    taken = function.intrinsic("expect.i1", I1, is_rare.any(), constant(I1, False))
    function.do(f"br {taken}, label %{rare}, label %{after}")
    function.label(rare)
    blended = [where(is_rare, new, old).value for new, old in zip(compute(), usual)]
    rare_end = function.block
    function.do(f"br label %{after}")
    function.label(after)
    return [
        function.let(
            new.type, f"phi {new.type} [{old.value.name}, %{before}], [{new.name}, %{rare_end}]"
        )
        for old, new in zip(usual, blended)
    ]


class DoWhile:
    """A loop that runs at least once. Its body is what is written until `repeat_if`."""

    def __init__(self, function: Function, *initial: Value) -> None:
        self._function = function
        self._initial = initial
        self._before, self._head = function.block, function.fresh("loop")
        function.do(f"br label %{self._head}")
        function.label(self._head)
        self._first_line = len(function.lines)
        self.state = [function.parameter(value.type, "state") for value in initial]

    def repeat_if(self, condition: Value, *updated: Value) -> None:
        function = self._function
        function.lines[self._first_line : self._first_line] = (
            f"  {value.name} = phi {value.type} "
            f"[{first.name}, %{self._before}], [{later.name}, %{function.block}]"
            for value, first, later in zip(self.state, self._initial, updated)
        )
        after = function.fresh("done")
        function.do(f"br {condition}, label %{self._head}, label %{after}")
        function.label(after)
