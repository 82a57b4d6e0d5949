"""Finds the steps of a loop that a register tile needs, from the conditions that bound it.

    for k in 0..K, for the rows i and i + 1:  if k <= i

needs `k` in `0..i + 2`, and no mask in `0..i + 1`. Steps keep their places, so vectors stay
aligned, and every range that was proven still holds.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial, reduce

from gradloom.compiler.ir.expr import TRUE, all_of, any_of, apply, as_index, non_negative
from gradloom.compiler.ir.index import Index, Size, Var, literal
from gradloom.compiler.ir.terms import Term, substitute
from gradloom.compiler.loops.ir import lane_of

# The values of the variables in each copy of a register tile.
Tile = Collection[Mapping[Var, Index]]
Ends = tuple[Term, Term]  # of a loop: its first step, and the one after its last


@dataclass(frozen=True)
class Interval:
    """The values from the greatest of `starts`, and before the least of `stops`."""

    starts: tuple[Index, ...] = ()
    stops: tuple[Index, ...] = ()

    def __and__(self, other: Interval) -> Interval:
        return Interval(self.starts + other.starts, self.stops + other.stops)

    def touched(self, stride: int, first: Size = 0) -> Interval:
        """The steps of so many values that hold any of these, counted from step `first`."""
        return Interval(
            tuple(start // stride - first for start in self.starts),
            tuple((stop + stride - 1) // stride - first for stop in self.stops),
        )

    def filled(self, stride: int, first: Size = 0) -> Interval:
        """The steps that hold no other values."""
        return Interval(
            tuple((start + stride - 1) // stride - first for start in self.starts),
            tuple(stop // stride - first for stop in self.stops),
        )

    def clamp(self, start: Term, stop: Term) -> Ends:
        return _fold("max", [start, *self.starts]), _fold("min", [stop, *self.stops])

    def holds(self, value: Index) -> Term:
        slacks = [*(value - s for s in self.starts), *(s - 1 - value for s in self.stops)]
        return all_of(map(non_negative, slacks))

    def around(
        self, core: Interval, start: Term, stop: Term
    ) -> tuple[Ends | None, Ends, Ends | None]:
        """Cuts its steps `start..stop` into any before a part of it, the part, and any after."""
        has_head, has_tail = core.starts != self.starts, core.stops != self.stops
        first, last = core.clamp(start, stop)
        first = apply("min", first, stop) if has_head else start
        last = apply("max", last, first) if has_tail else stop
        head, tail = (start, first) if has_head else None, (last, stop) if has_tail else None
        return head, (first, last), tail


@dataclass(frozen=True)
class Bounds:
    """Where some tests hold for `some` copy or lane of a tile, and where for `every` one."""

    tests: frozenset[Term] = frozenset()
    some: Interval = Interval()
    every: Interval = Interval()

    @classmethod
    def of(cls, var: Var, slacks: Mapping[Term, Index], tile: Tile) -> Bounds:
        """A test is left out if the lanes look its limit up, each for itself."""
        tests, some, every = set(), Interval(), Interval()
        for test, slack in slacks.items():
            slope = slack.factor(var)
            if rests := _extremes(slack - var * slope, tile):
                tests.add(test)
                some &= _solved(slope, as_index(_fold("max", rests)))
                every &= _solved(slope, as_index(_fold("min", rests)))
        return cls(frozenset(tests), some, every)


def holds_anywhere(test: Term, slack: Index | None, tile: Tile) -> Term:
    """A condition without lanes, which fails only if the test fails throughout the tile."""
    if slack is not None and (values := _extremes(slack, tile)):
        return apply("le", literal(0), _fold("max", values))
    copies = [substitute(test, values) for values in tile]
    return TRUE if any(map(lane_of, copies)) else any_of(copies)


def _extremes(index: Index, tile: Tile) -> list[Index]:
    """Values among which are its least and its greatest in the tile, or none if unknown."""
    found: list[Index] = []
    for own in dict.fromkeys(substitute(index, values) for values in tile):
        if (lane := lane_of(own)) is None:
            found.append(own)
        elif own.slope(lane) is None:
            return []
        else:
            found += [substitute(own, {lane: literal(end)}) for end in (0, lane.high)]
    return found


def _solved(slope: int, rest: Index) -> Interval:
    """The values of `x` for which `slope * x + rest >= 0`."""
    if slope > 0:
        return Interval(starts=((slope - 1 - rest) // slope,))
    return Interval(stops=(rest // -slope + 1,))


def _fold(op: str, terms: Iterable[Term]) -> Term:
    return reduce(partial(apply, op), dict.fromkeys(terms))
