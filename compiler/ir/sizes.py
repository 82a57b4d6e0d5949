"""What the algebra of indices needs for sizes that vary: comparison, minimum and division.

Their numeric ranges decide little, so these reason with the sizes themselves:

    n - 1 - (i + k) >= 0         where i in n - 2 and k in 3
    (i * n + j) // n  ->  i      where j in n
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import gcd
from typing import cast

from gradloom.compiler.ir.index import (
    Atom,
    Dim,
    Index,
    Product,
    Quotient,
    Remainder,
    Size,
    Var,
    factors_of,
    index_of,
    literal,
    size_of,
)
from gradloom.compiler.ir.notation import ATOM, CHOICE, PRODUCT, SIGN, Show, Text
from gradloom.compiler.ir.terms import Term, postorder, rewrite
from gradloom.dsl.lazy import lazy

_LONGEST_PROOF = 16  # steps


class Minimum(Atom):
    __match_args__ = ("left", "right")
    left: Index
    right: Index
    varies = True

    def _derive(self) -> None:
        self.children = left, right = self.left, self.right
        self.low, self.high = min(left.low, right.low), min(left.high, right.high)
        self.order = (7, left.order, right.order)

    def rebuild(self, children: Sequence[Term]) -> Term:
        return index_of(minimum(*cast(Sequence[Index], children)))

    def written(self, show: Show) -> Text:
        return f"min({show(self.left, CHOICE)}, {show(self.right, CHOICE)})", ATOM

    def written_times(self, factor: int, show: Show) -> tuple[bool, str]:
        if factor > 0:
            return super().written_times(factor, show)
        text = f"max({show(-self.left, CHOICE)}, {show(-self.right, CHOICE)})"
        return False, text if factor == -1 else f"{-factor} * {text}"


class DivisionBySize(Atom):
    """A size below 1 divides as 1 does."""

    __match_args__ = ("dividend", "divisor")
    dividend: Index
    divisor: Index
    symbol: str
    varies = True

    def written(self, show: Show) -> Text:
        return f"{show(self.dividend, PRODUCT)} {self.symbol} {show(self.divisor, SIGN)}", PRODUCT

    @lazy
    def divisions(self) -> int:
        return 1 + self.dividend.divisions + self.divisor.divisions


class QuotientBySize(DivisionBySize):
    symbol = "//"

    def _derive(self) -> None:
        self.children = a, b = self.dividend, self.divisor
        corners = [x // max(y, 1) for x in (a.low, a.high) for y in (b.low, b.high)]
        self.low, self.high = min(corners), max(corners)
        self.order = (8, a.order, b.order)

    def rebuild(self, children: Sequence[Term]) -> Term:
        return divided(*cast(Sequence[Index], children))[0]


class RemainderBySize(DivisionBySize):
    symbol = "%"

    def _derive(self) -> None:
        self.children = a, b = self.dividend, self.divisor
        self.low, self.high = 0, max(b.high - 1, 0)
        self.order = (9, a.order, b.order)

    def rebuild(self, children: Sequence[Term]) -> Term:
        return divided(*cast(Sequence[Index], children))[1]


def is_size(index: Index) -> bool:
    """Whether it is the same throughout a call, and known before it."""
    return not index.variables and not index.is_opaque


def dims_in(parts: Iterable[Size | Term]) -> list[Dim]:
    """Those that the values of the parts, or the ranges of their variables, depend on."""
    found: dict[Dim, None] = {}
    for term in postorder(part for part in parts if isinstance(part, Term)):
        if isinstance(term, Dim):
            found[term] = None
        elif isinstance(term, Var) and term.varies:
            found |= dict.fromkeys(dims_in([term.extent]))
    return list(found)


def undecided(parts: Iterable[Size | Term]) -> str:
    """Why something about these cannot be known yet."""
    ranges = [
        f"`{dim.name}` may be anything from {dim.low} to {dim.high}" for dim in dims_in(parts)
    ]
    return " and ".join(ranges)


def at_most(a: Size, b: Size) -> bool:
    """Whether `a <= b` at all sizes. False if unsure."""
    difference = b - a
    if isinstance(difference, int):
        return difference >= 0
    return difference.low >= 0 or (difference.varies and _is_non_negative(difference))


def minimum(a: Size, b: Size) -> Size:
    if at_most(a, b) or at_most(b, a):
        return size_of(a if at_most(a, b) else b)
    return Minimum._intern(*sorted(map(index_of, (a, b)), key=lambda index: index.order))


def maximum(a: Size, b: Size) -> Size:
    return -minimum(-a, -b)


def divided(dividend: Size, divisor: Size) -> tuple[Index, Index]:
    """The quotient, rounded down, and the remainder."""
    dividend, divisor = index_of(dividend), size_of(divisor)
    if isinstance(divisor, int):
        return dividend // max(divisor, 1), dividend % max(divisor, 1)
    # By `2 * n` is by `n`, and then by 2.
    for constant in sorted({1, gcd(divisor.offset, *(factor for _, factor in divisor.terms))}):
        size = divisor // constant
        whole, rest = long_division(dividend, size)
        for carry in (0, -1, 1):
            left = rest - size * carry
            if at_most(0, left) and at_most(left + 1, size):
                return (whole + carry) // constant, (whole + carry) % constant * size + left
    return QuotientBySize._intern(dividend, divisor), RemainderBySize._intern(dividend, divisor)


def rotation(index: Index, variables: Iterable[Var]) -> tuple[Var, Index, Size] | None:
    """Finds `index = whole % period`, where `whole` moves with a variable of that extent."""
    if not isinstance(index, Remainder | RemainderBySize):
        return None
    whole, period = index.dividend, index.divisor
    for atom, factor in whole.terms:  # two turns are one
        if isinstance(atom, Remainder | RemainderBySize) and atom.divisor == period:
            whole += (atom.dividend - atom) * factor
    turning = (var for var in variables if var.extent == period and whole.slope(var) in (1, -1))
    return next(((var, whole, period) for var in turning), None)


def divided_by_positive(dividend: Index, divisor: Index) -> tuple[Index, Index]:
    """As `divided`, where the divisor is known not to be 0, so that it cancels: `n * m // n`."""
    whole, rest = long_division(dividend, divisor)
    return (whole, rest) if size_of(rest) == 0 else divided(dividend, divisor)


def ceil_div(dividend: Size, divisor: Size) -> Size:
    if isinstance(divisor, int):
        return size_of((dividend + divisor - 1) // divisor)
    return size_of(divided(dividend + divisor - 1, divisor)[0])


def long_division(dividend: Index, divisor: Index) -> tuple[Index, Index]:
    """As polynomials: `dividend = whole * divisor + rest`."""

    def degree(term: tuple[Atom, int]) -> object:
        return len(factors_of(term[0])), term[0].order

    leading, unit = max(divisor.terms, key=degree)  # type: ignore[arg-type]
    whole, rest = literal(0), dividend
    for _ in range(_LONGEST_PROOF):
        parts = (_without(atom, leading) * (factor // unit) for atom, factor in rest.terms)
        if (step := sum(parts, literal(0))) is literal(0):
            break
        whole, rest = whole + step, rest - step * divisor
    return whole, rest


def _without(product: Atom, part: Atom) -> Index:
    """The other factors of a product, or 0 if it lacks the part."""
    others = Counter(factors_of(product))
    others.subtract(factors_of(part))
    if min(others.values()) < 0:
        return literal(0)
    return Product.of(*others.elements()) if others.total() else literal(1)


def isolated(index: Index, atom: Atom) -> tuple[Index, Index]:
    """Returns `scale` and `rest` of `index = scale * atom + rest`."""
    scale = sum((_without(own, atom) * factor for own, factor in index.terms), literal(0))
    return scale, index - scale * atom


def ends(index: Index) -> tuple[Size, Size]:
    """Sizes between which it lies, both included."""
    if not index.varies:
        return index.low, index.high
    low = high = literal(index.offset)
    for atom, factor in index.terms:
        first, last = _ends_of_atom(atom)[:: 1 if factor > 0 else -1]
        low, high = low + first * factor, high + last * factor
    return size_of(low), size_of(high)


def reach(index: Index) -> Size:
    """How many values lie between its ends."""
    low, high = ends(index)
    return size_of(high - low + 1)


def _ends_of_atom(atom: Atom) -> tuple[Size, Size]:
    match atom:
        case _ if is_size(atom):
            return atom, atom
        case Var(_, extent):
            return 0, extent - 1
        case Quotient(dividend, divisor):
            first, last = ends(dividend)
            return first // divisor, last // divisor
        case Product(factors) if all(factor.low >= 0 for factor in factors):
            low: Size = 1
            high: Size = 1
            for first, last in map(_ends_of_atom, factors):
                low, high = low * first, high * last
            return low, high
        case Minimum(left, right):
            (a, b), (c, d) = ends(left), ends(right)
            return minimum(a, c), minimum(b, d)
        case QuotientBySize(dividend, by):
            first, last = ends(dividend)
            return divided(first, by)[0], divided(last, by)[0]
        case RemainderBySize(_, divisor):
            return 0, maximum(divisor - 1, 0)
    return atom.low, atom.high


@lru_cache(maxsize=4096)
def _is_non_negative(index: Index, steps: int = _LONGEST_PROOF) -> bool:
    """Puts in the worst value of each atom, from the outermost in."""
    if index.low >= 0 or index.high < 0 or not index.varies or not steps:
        return index.low >= 0
    if _value_in_a_call(index) < 0:  # most claims are false, which a proof takes long to find out
        return False

    def holds(claim: Index) -> bool:
        return _is_non_negative(claim, steps - 1)

    atom = max((part for own, _ in index.terms for part in factors_of(own)), key=_depth)
    scale, rest = isolated(index, atom)
    if not (rises := holds(scale)) and not holds(-scale):
        return False

    def holds_between(low: Size, high: Size) -> bool:
        return holds(scale * (low if rises else high) + rest)

    match atom:
        case Var(_, extent):
            return holds_between(0, extent - 1)
        case Minimum(left, right):
            return (all if rises else any)(holds_between(side, side) for side in (left, right))
        case Quotient(value, by) | QuotientBySize(value, by) if holds(index_of(by) - 1):
            # Times the divisor, the claim has some slack, as it is about integers.
            if holds(scale * (value - by + 1 if rises else value) + rest * by + by - 1):
                return True
        case Remainder(value, by) | RemainderBySize(value, by) if holds(index_of(by) - 1):
            return holds_between(0, by - 1) or (
                not rises and holds(value) and holds_between(0, value)
            )
    return holds_between(atom.low, atom.high)


@lru_cache(maxsize=1024)
def _depth(index: Index) -> int:
    """More than that of any atom that its bounds are written in."""
    parts = [index.extent] if isinstance(index, Var) else index.children
    return 1 + max((_depth(part) for part in parts if isinstance(part, Index)), default=0)


def _value_in_a_call(index: Index) -> int:
    """At the greatest sizes, and the last step of each loop. If it reads data, its greatest."""

    def last(term: Term) -> Term:
        if isinstance(term, Var):
            return literal(max(_value_in_a_call(index_of(term.extent)) - 1, 0))
        return literal(term.high) if isinstance(term, Dim) else term

    return index.high if index.is_opaque else cast(Index, rewrite(index, last)).high
