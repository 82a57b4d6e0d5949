"""The sizes of a random program that vary. They owe nothing to the compiler's own algebra."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import gcd


@dataclass(frozen=True, order=True)
class Bounds:
    """The arguments of a `gl.Dim`."""

    name: str
    max: int
    min: int
    typical: int | None


@dataclass(frozen=True)
class Extent:
    """A polynomial in names and quotients, whose text means the same in Loom and in Python."""

    terms: tuple[tuple[tuple[str, ...], int], ...]  # the factors of each, and its coefficient
    dims: frozenset[Bounds]

    @cached_property
    def corners(self):
        """Its values where each size is at one of its bounds."""
        ends = product(*([(dim.name, dim.min), (dim.name, dim.max)] for dim in self.dims))
        return [at(self, dict(sizes)) for sizes in ends]

    @property
    def factors(self):
        if len(self.terms) == 1:
            ((names, coefficient),) = self.terms
            return [coefficient, *(_polynomial([((name,), 1)], self) for name in names)]
        common = gcd(*(coefficient for _, coefficient in self.terms))
        return [common, _polynomial([(names, k // common) for names, k in self.terms], self)]

    def __add__(self, other):
        return _polynomial([*self.terms, *_terms(other)], self, other)

    def __mul__(self, other):
        pairs = product(self.terms, _terms(other))
        return _polynomial([(a + b, j * k) for (a, j), (b, k) in pairs], self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other):
        return self + other * -1

    def __rsub__(self, other):
        return self * -1 + other

    def __floordiv__(self, divisor):
        return self if divisor == 1 else _polynomial([((f"({self} // {divisor})",), 1)], self)

    def __repr__(self):
        terms = (" * ".join([str(k)] * (k != 1 or not names) + [*names]) for names, k in self.terms)
        return " + ".join(terms).replace("+ -", "- ")

    def __format__(self, spec):
        return repr(self) if repr(self).isidentifier() else f"({self!r})"


def varying(name, max, min=1, typical=None):
    return Extent((((name,), 1),), frozenset([Bounds(name, max, min, typical)]))


def _terms(size):
    return size.terms if isinstance(size, Extent) else [((), size)]


def _polynomial(terms, *operands):
    """An int if no name is left."""
    total = Counter()
    for names, coefficient in terms:
        total[tuple(sorted(names))] += coefficient
    kept = sorted(((names, k) for names, k in total.items() if k), reverse=True)
    if not any(names for names, _ in kept):
        return total[()]
    return Extent(tuple(kept), frozenset(dims_of(operands)))


def dims_of(sizes):
    return sorted({dim for size in sizes if isinstance(size, Extent) for dim in size.dims})


def at(size, sizes):
    """With these values for the names: ints, or `gl.Dim`s."""
    return eval(repr(size), {}, sizes) if isinstance(size, Extent) else size


def least(size):
    return min(size.corners) if isinstance(size, Extent) else size


def most(size):
    return max(size.corners) if isinstance(size, Extent) else size


def natural(size):
    """Raised as far as it takes never to be negative."""
    return size - min(least(size), 0)


def capped(size, limit):
    """One that varies is scaled down, and still varies."""
    if most(size) <= limit or isinstance(size, int) or limit < 2:
        return size if most(size) <= limit else limit
    divisor = -(-most(size) // limit)
    return (size + divisor - 1) // divisor
