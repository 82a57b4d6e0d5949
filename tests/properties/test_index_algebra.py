"""The algebra of subscripts against plain integers, at every point of the variables."""

from math import prod
from random import Random

import numpy as np
import pytest
from reference.indices import random_formula, random_variables
from reference.interpreter import Grid

from gradloom.compiler.ir.expr import all_of, any_of, apply, negation, non_negative
from gradloom.compiler.ir.index import Index, Var
from gradloom.compiler.ir.proofs import is_impossible, is_within
from gradloom.compiler.ir.shapes import flatten, unflatten
from gradloom.compiler.ir.terms import postorder, substitute


def cases(count):
    for seed in range(count):
        random = Random(seed)
        yield random, random_variables(random)


def evaluate(term, variables):
    grid = Grid(variables)
    return np.broadcast_to(grid.value(term), grid.shape)


def random_condition(random, variables, depth):
    """A condition, and where it holds."""
    if depth == 0:
        a, b = (random_formula(random, variables, random.randint(0, 2)) for _ in range(2))
        op, compare = random.choice([("lt", np.less), ("le", np.less_equal), ("eq", np.equal)])
        condition = apply(op, a.index(variables), b.index(variables))
        return condition, compare(a.values(variables), b.values(variables))
    (a, in_a), (b, in_b) = (
        random_condition(random, variables, random.randrange(depth)) for _ in range(2)
    )
    both, either = (all_of([a, b]), in_a & in_b), (any_of([a, b]), in_a | in_b)
    return random.choice([both, both, either, (all_of([a, negation(b)]), in_a & ~in_b)])


def test_simplifying_keeps_the_value_and_every_range_holds():
    for random, variables in cases(3000):
        formula = random_formula(random, variables, 4)
        index = formula.index(variables)
        assert np.array_equal(evaluate(index, variables), formula.values(variables)), formula
        for part in postorder([index]):
            values = evaluate(part, variables)
            assert isinstance(part, Index)
            assert part.low <= values.min() and values.max() <= part.high, formula


def test_a_slope_is_the_change_at_every_step():
    for random, variables in cases(1000):
        formula = random_formula(random, variables, 3)
        for axis, var in enumerate(variables):
            if (slope := formula.index(variables).slope(var)) is not None:
                assert np.all(np.diff(formula.values(variables), axis=axis) == slope), formula


def test_substitution_is_composition():
    for random, variables in cases(1000):
        formula = random_formula(random, variables, 3)
        inner = [random_formula(random, variables, 2) for _ in variables]
        values = {var: f.index(variables) % var.extent for var, f in zip(variables, inner)}
        points = tuple(f.values(variables) % var.extent for var, f in zip(variables, inner))
        composed = substitute(formula.index(variables), values)
        assert np.array_equal(evaluate(composed, variables), formula.values(variables)[points])


def test_non_negative_keeps_the_outcome():
    for random, variables in cases(2000):
        formula = random_formula(random, variables, 4)
        test, expected = non_negative(formula.index(variables)), formula.values(variables) >= 0
        assert np.array_equal(evaluate(test, variables), expected), formula
        assert np.array_equal(evaluate(negation(test), variables), ~expected), formula


@pytest.mark.parametrize("shape", [(24,), (4, 6), (2, 3, 4), (3, 1, 8), (2, 2, 2, 3), (1, 24, 1)])
def test_unflatten_and_flatten_are_inverses(shape):
    position = Var("p", prod(shape))
    digits = unflatten(position, shape)
    expected = np.unravel_index(np.arange(position.extent), shape)
    assert np.array_equal([evaluate(digit, [position]) for digit in digits], expected)
    assert flatten(digits, shape) is position

    axes = [Var(f"a{axis}", extent) for axis, extent in enumerate(shape)]
    assert unflatten(flatten(axes, shape), shape) == tuple(axis + 0 for axis in axes)


def test_what_is_proved_impossible_never_holds():
    proofs = 0
    for random, variables in cases(1000):
        condition, holds = random_condition(random, variables, 3)
        assert np.array_equal(evaluate(condition, variables), holds)
        if is_impossible(condition):
            assert not holds.any()
            proofs += bool(condition.variables)
    assert proofs > 50


def test_what_is_proved_in_range_is_in_range():
    proofs = 0
    for random, variables in cases(1000):
        formula, extent = random_formula(random, variables, 2), random.randint(1, 12)
        guard, holds = random_condition(random, variables, 2)
        index, values = formula.index(variables), formula.values(variables)[holds]
        if is_within(index, extent, guard):
            assert np.all((values >= 0) & (values < extent)), formula
            proofs += bool(values.size and (index.low < 0 or index.high >= extent))
    assert proofs > 10
