"""Terms are interned and graphs have fingerprints: different computations never share either."""

import itertools
from collections import defaultdict
from random import Random

import numpy as np
from reference.indices import random_formula, random_variables
from reference.interpreter import interpret

from gradloom.compiler.ir.builder import GraphBuilder
from gradloom.compiler.ir.dtypes import F32, F64, I64, DType
from gradloom.compiler.ir.expr import apply, const, convert, load
from gradloom.compiler.ir.fingerprint import graph_fingerprint
from gradloom.compiler.ir.index import Var


def test_equal_formulas_give_one_object():
    for seed in range(300):
        random = Random(seed)
        variables = random_variables(random)
        a, b = (random_formula(random, variables, 3) for _ in range(2))
        assert a.index(variables) is a.index(variables)
        assert a.index(variables) + b.index(variables) is b.index(variables) + a.index(variables)


def test_constants_that_python_finds_equal_stay_apart():
    constants = [const(number, dtype) for number in (0, 1) for dtype in DType]
    constants += [const(-0.0, F32), const(-0.0, F64)]
    assert len(set(constants)) == len(constants)
    assert const(np.nan, F32) is const(float("nan"), F32)


def small_graphs(names):
    """Every combination of a few choices, so that many pairs differ in one detail alone."""
    i, j = Var(names[0], 3), Var(names[1], 3)
    places = [(i, j), (j, i), (i, i), (i + 1, j), (i * 2, j), (i // 2, j), (i % 2, j), (i % 3, -j)]
    loops = [((i, j), None, ()), ((j, i), None, ()), ((i,), "add", (j,)), ((i,), "max", (j,))]
    for place, (axes, reducer, over), op, other, dtype, order in itertools.product(
        places, loops, ["sub", "div"], [0.0, -0.0, 2.0, "x", "y", "index"], [F32, I64], [1, -1]
    ):
        builder = GraphBuilder()
        x, y = (builder.input(name, (3, 3), F64) for name in names)
        named = {"x": load(x, (j, i)), "y": load(y, (j, i)), "index": convert(j, F64)}
        operands = [load(x, place), named[other] if other in named else const(other, F64)]
        body = convert(apply(op, *operands[::order]), dtype)
        yield builder.finish([builder.compute(names, axes, body, reducer, over)])


def test_graphs_with_one_fingerprint_compute_the_same():
    arguments = 100 * np.random.default_rng(0).standard_normal((2, 3, 3))
    results = defaultdict(set)
    for graph in small_graphs("ab"):
        (result,) = interpret(graph, arguments)
        results[graph_fingerprint(graph)].add((result.shape, result.dtype, result.tobytes()))
    assert len(results) > 1000
    assert all(len(distinct) == 1 for distinct in results.values())


def test_names_are_no_part_of_a_fingerprint():
    for graph, renamed in zip(small_graphs("ab"), small_graphs("pq")):
        assert graph_fingerprint(graph) == graph_fingerprint(renamed)
