"""Whatever part of a scatter becomes a gather, it adds up what `np.add.at` does."""

from random import Random

import numpy as np
from reference.indices import random_formula, random_variables
from reference.interpreter import interpret

from gradloom.compiler.ir.dtypes import I64
from gradloom.compiler.ir.expr import Tensor, as_index, load
from gradloom.compiler.ir.graph import Graph
from gradloom.compiler.ir.scatter import scatter
from gradloom.compiler.ir.verify import verify_graph


def check_scatter(seed):
    random, rng = Random(seed), np.random.default_rng(seed)
    over = random_variables(random, "ijk"[: random.randint(1, 3)])
    extents = tuple(var.extent for var in over)
    source, table = Tensor("source", extents, I64), Tensor("table", (12,), I64)
    values, entries = rng.integers(1, 1 << 40, extents), rng.integers(-1, 6, table.shape)

    subscripts, positions = [], []
    for _ in range(random.randint(1, 3)):
        formula = random_formula(random, over, random.randint(0, 3))
        subscript, position = formula.index(over), formula.values(over)
        if random.random() < 0.2:
            subscript, position = as_index(load(table, [subscript % 12])), entries[position % 12]
        if random.random() < 0.2:
            other = random_formula(random, over, 1)
            subscript, position = subscript + other.index(over), position + other.values(over)
        shift = random.choice([0, int(position.min())])
        subscripts.append(subscript - shift)
        positions.append(position - shift)
    shape = tuple(int(np.clip(p.max() + random.randint(0, 2), 1, 14)) for p in positions)

    expected = np.zeros(shape, np.int64)
    is_inside = np.all([(p >= 0) & (p < extent) for p, extent in zip(positions, shape)], axis=0)
    np.add.at(expected, tuple(p[is_inside] for p in positions), values[is_inside])

    result = Tensor("result", shape, I64)
    stage = scatter(result, subscripts, load(source, over), over, None)
    graph = Graph((source, table), (stage,), (result,))
    verify_graph(graph)
    assert np.array_equal(interpret(graph, [values, entries])[0], expected), f"seed {seed}"


def test_random_subscripts():
    for seed in range(1500):
        check_scatter(seed)
