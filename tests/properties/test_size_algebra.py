"""The algebra of sizes that vary against plain integers, at every size and every point."""

from itertools import product
from math import prod
from random import Random

import numpy as np
from reference.interpreter import Grid

from gradloom._native.formulas import formula_of
from gradloom.compiler.ir.expr import non_negative
from gradloom.compiler.ir.index import Dim, Var, index_of, size_of
from gradloom.compiler.ir.proofs import is_within
from gradloom.compiler.ir.shapes import flatten, unflatten, volume
from gradloom.compiler.ir.sizes import at_most, divided, ends, maximum, minimum
from gradloom.compiler.ir.terms import postorder
from gradloom.compiler.loops.peeling import segments
from gradloom.runtime.formulas import evaluate

_POINTS = 7  # of each variable, at most


class Space:
    """Two sizes, and two variables whose extents follow from them.

    A formula is drawn as a pair: the compiler's index, and its values on a grid of all four.
    """

    def __init__(self, seed):
        self.random = random = Random(seed)
        lows = [random.choice([0, 0, 1, 1, 2]) for _ in "nm"]
        dims = [Dim(name, low, low + random.randint(1, 4), low) for name, low in zip("nm", lows)]
        axes = [*(range(dim.low, dim.high + 1) for dim in dims), range(_POINTS), range(_POINTS)]
        n, m, i, j = np.ix_(*axes)
        self.sizes = list(zip(dims, (n, m)))
        self.variables, self.is_live = [], np.ones([*map(len, axes)], bool)
        for name, points in ("i", i), ("j", j):
            extent, values = self.size(random.choice([0, 0, 1]))
            if isinstance(size_of(extent), int):
                extent, values = 3, 3
            self.variables.append((Var(name, extent), points))
            self.is_live &= points < values
        self._grid = Grid([], sizes={"n": n, "m": m})
        self._grid._values |= self.variables

    def size(self, depth):
        return self._formula(self.sizes, depth)

    def index(self, depth):
        return self._formula(self.sizes + self.variables * 2, depth)

    def _formula(self, leaves, depth):
        random = self.random
        if depth <= 0:
            return random.choice(leaves)
        (a, x), (b, y) = (self._formula(leaves, depth - random.choice([1, 1, 2])) for _ in "ab")
        (size, s), k, d = self.size(depth - 2), random.randint(-4, 4), random.randint(2, 4)
        forms = [
            lambda: (a + b, x + y),
            lambda: (a - b, x - y),
            lambda: (a * k + d, x * k + d),
            lambda: (a + k, x + k),
            lambda: (a * size + b, x * s + y),
            lambda: (a // d, x // d),
            lambda: (a % d, x % d),
            lambda: (index_of(minimum(a, size)), np.minimum(x, s)),
            lambda: (index_of(maximum(a, k)), np.maximum(x, k)),
            lambda: (divided(a, size)[0], x // np.maximum(s, 1)),
            lambda: (divided(a, size)[1], x % np.maximum(s, 1)),
        ]
        return random.choice(forms)()

    def value(self, term):
        return term if isinstance(term, int) else self._grid.value(term)

    def holds(self, claim):
        """Wherever both loops run."""
        return np.all(claim | ~self.is_live)


def spaces(count):
    return map(Space, range(count))


def test_simplifying_keeps_the_value_and_every_range_holds():
    for space in spaces(400):
        index, values = space.index(3)
        assert space.holds(space.value(index) == values), index
        assert space.holds(space.value(non_negative(index)) == (values >= 0)), index
        for part in postorder([index]):
            own, (first, last) = space.value(part), map(space.value, ends(part))
            assert space.holds((part.low <= own) & (own <= part.high)), part
            assert space.holds((first <= own) & (own <= last)), part


def test_what_is_proved_of_sizes_holds_at_all_of_them():
    orders = ranges = 0
    for space in spaces(400):
        (a, x), (b, y), (extent, n) = space.index(2), space.index(1), space.size(1)
        if at_most(a, b):
            assert space.holds(x <= y), (a, b)
            orders += (b - a).low < 0
        if is_within(a, size_of(extent), non_negative(b)):
            assert space.holds((x >= 0) & (x < n) | (y < 0)), (a, extent, b)
            ranges += a.high >= extent.low
    assert orders > 10 and ranges > 10  # that the numeric ranges alone do not prove


def test_the_formula_of_a_size_has_its_value():
    for space in spaces(200):
        size, values = space.size(3)
        formula, (n, m) = formula_of(size), (own.ravel().tolist() for _, own in space.sizes)
        found = [[evaluate(formula, {"n": a, "m": b}) for b in m] for a in n]
        assert np.all(np.reshape(found, (len(n), len(m), 1, 1)) == values), size


def test_unflatten_and_flatten_are_inverses():
    n, m = Dim("n", 0, 3, 2), Dim("m", 1, 4, 2)
    random = Random(0)
    for _ in range(60):
        shape = random.choices([n, m, n + 1, 2 * m, n * m, (m + 1) // 2, 1, 3], k=3)
        position = Var("p", volume(shape))
        axes = [Var(f"a{axis}", extent) for axis, extent in enumerate(shape)]
        digits = unflatten(position, shape)
        again = unflatten(flatten(axes, shape), shape)
        for sizes in ({"n": a, "m": b} for a, b in [(1, 1), (2, 3), (3, 4)]):
            line, grid = Grid([position], sizes=sizes), Grid(axes, sizes=sizes)
            points = np.arange(prod(grid.shape))
            for digit, expected in zip(digits, np.unravel_index(points, grid.shape)):
                assert np.all(line.value(digit) == expected), shape
            assert np.all(line.value(flatten(digits, shape)) == points), shape
            for digit, expected in zip(again, np.indices(grid.shape)):
                assert np.all(grid.value(digit) == expected), shape


def test_the_segments_of_a_loop_cover_each_value_once():
    random = Random(0)
    for low, (step, short) in product([0, 1, 5], [(1, 1), (3, 1), (3, 3), (4, 4), (8, 4), (12, 4)]):
        n = Dim("n", low, 30, 20)
        for extent in n, 2 * n + 1, n - 3, (n + 1) // 2:
            start = random.choice([0, 1, 2, 9, n // 4, n - 20])
            stop = random.choice([extent, extent - 1, extent - 5, extent + 2, n // 2, 11])
            for interior in None, (start, stop):
                found = segments(extent, step, interior, short)
                for size in range(low, 31):
                    grid = Grid([], sizes={"n": size})
                    covered = [value for segment in found for value in _values(segment, grid)]
                    assert covered == [*range(grid.value(extent))], (extent, interior, step, size)


def _values(segment, grid):
    parts = segment.first, segment.count, segment.size
    first, count, size = (int(grid.value(index_of(part))) for part in parts)
    assert count <= 0 or 0 < size <= segment.stride
    return [(first + k) * segment.stride + own for k in range(count) for own in range(size)]
