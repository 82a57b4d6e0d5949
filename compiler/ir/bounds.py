"""Recognises the conditions that can be the bounds of a loop, and guesses what they leave of it.

    k <= i                 i - k >= 0
    start[r] <= i32(e)     e - start[r] >= 0

A test that only trims an edge, as that of a padded window does, is left to peeling.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from math import prod

from gradloom.compiler.ir.dtypes import I32, I64
from gradloom.compiler.ir.expr import Apply, Load, NonNegative, apply, as_index, conjuncts, convert
from gradloom.compiler.ir.index import Index, Var, at_typical_sizes, index_of, literal
from gradloom.compiler.ir.sizes import ends, is_size
from gradloom.compiler.ir.terms import Term, substitute

_LEAST_STEPS = 8  # that a bound must be able to save
_LEAST_SAVING = 0.2  # of a loop, where the saving is known
_NARROW = 0.2  # of a loop
_WINDOWS = 8  # a guess at how many fit a loop, where data gives both ends
_LARGEST_INDEX = 1 << 40  # well within what a subscript is clamped to


@lru_cache(maxsize=4096)
def slack_of(test: Term) -> Index | None:
    """An index that is non-negative exactly where the test holds."""
    match test:
        case NonNegative():
            return test.index
        case Apply("not", (inner,)) if (slack := slack_of(inner)) is not None:
            return -1 - slack
        case Apply("lt" | "le" as op, (left, right)) if left.dtype.is_integer:
            for own, other, sign in ((left, right, 1), (right, left, -1)):
                if (index := _uncast_index(own)) is not None:
                    return (_as_limit(other, index) - index) * sign - (op == "lt")
    return None


def _as_limit(value: Term, index: Index) -> Index:
    """It compares with the index as the value does. A clamp hides arithmetic that may wrap."""
    if isinstance(value, Load) and value.dtype is I32:
        return as_index(value)
    floored = apply("max", convert(value, I64), literal(index.low - 1))
    return as_index(apply("min", floored, literal(index.high + 1)))


def _uncast_index(value: Term) -> Index | None:
    index = value.children[0] if isinstance(value, Apply) and value.op == "cast" else value
    if not isinstance(index, Index) or not index.variables:
        return None
    low, high = max(value.dtype.lowest, -_LARGEST_INDEX), min(value.dtype.highest, _LARGEST_INDEX)
    return index if low <= index.low and index.high <= high else None


def bounds_in(*conditions: Term) -> dict[Term, Index]:
    """The conjuncts that are worth making bounds of, each with its slack."""
    slacks = {test: slack_of(test) for condition in conditions for test in conjuncts(condition)}
    return {test: slack for test, slack in slacks.items() if slack is not None and _pays(slack)}


def bounds_on(
    tests: Iterable[Term], subscripts: Sequence[Index], axes: Sequence[Index]
) -> list[Term]:
    """What a reader's tests say about the `axes` of the tensor that it reads at `subscripts`."""
    values = {own: axis for own, axis in zip(subscripts, axes) if isinstance(own, Var)}
    known = (substitute(test, values) for test in tests if test.variables <= values.keys())
    return [*bounds_in(*known)]


def limits(slack: Index, var: Var) -> bool:
    return var.typical >= _LEAST_STEPS and bool(slack.slope(var))


@lru_cache(maxsize=4096)
def _pays(slack: Index) -> bool:
    if not any(limits(slack, var) for var in slack.variables):
        return False
    if slack.is_opaque:
        return True
    moves = len(slack.variables) > 1 or any(is_size(atom) for atom, _ in slack.terms)
    low, high = _typical_ends(slack)
    return moves and -low >= max(_LEAST_STEPS, _LEAST_SAVING * (high - low))


def _typical_ends(index: Index) -> tuple[int, int]:
    low, high = (at_typical_sizes(index_of(end)) for end in ends(index))
    return low.low, high.high


@dataclass(frozen=True)
class Range:
    """What bounds typically leave of a loop."""

    var: Var
    length: float
    shifted_by: frozenset[Var]  # a step of these moves it a little
    looked_up_by: frozenset[Var]  # and a step of these, anywhere

    @property
    def is_narrow(self) -> bool:
        return self.share({}) < _NARROW

    def share(self, tile: Mapping[Var, int]) -> float:
        """Of the loop, for a tile that takes so many values of some variables together."""
        length = self.length * prod(tile.get(var, 1) for var in self.looked_up_by)
        length += sum(tile.get(var, 1) - 1 for var in (self.var, *self.shifted_by))
        return min(length / self.var.typical, 1)


def ranges_of(slacks: Iterable[Index], variables: Sequence[Var]) -> list[Range]:
    """Each bound counts for the last variable that it limits."""
    ranges, pending = [], list(slacks)
    for var in reversed(variables):
        if own := [slack for slack in pending if limits(slack, var)]:
            pending = [slack for slack in pending if slack not in own]
            atoms = [atom for slack in own for atom, _ in slack.terms if atom is not var]
            looked_up = frozenset(v for atom in atoms if atom.is_opaque for v in atom.variables)
            shifted = frozenset(v for atom in atoms for v in atom.variables) - looked_up
            ranges.append(Range(var, _length(var, own, looked_up), shifted, looked_up))
    return ranges


def _length(var: Var, slacks: Sequence[Index], looked_up_by: Iterable[Var]) -> float:
    length: float = var.typical
    for slack in slacks:
        low, high = (-1, 1) if slack.is_opaque else _typical_ends(slack)
        length *= max(high, 0) / max(high - low, 1)
    for a, b in combinations(slacks, 2):
        if a.factor(var) * b.factor(var) > 0:
            continue
        width = a * abs(b.factor(var)) + b * abs(a.factor(var))
        if is_size(width):  # a band
            length = min(length, at_typical_sizes(width).high / -(a.factor(var) * b.factor(var)))
        elif a.is_opaque and b.is_opaque:  # segments, which share the loop out, or a window
            length = min(length, var.typical / max([_WINDOWS, *(v.typical for v in looked_up_by)]))
    return max(length, 1)
