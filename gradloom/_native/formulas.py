"""The varying sizes of a graph, in the form that the runtime and a manifest hold."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

import numpy as np

from gradloom.compiler.ir.dim_equations import dim_equations
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.graph import Graph
from gradloom.compiler.ir.index import Dim, Product, Quotient, Remainder, Size
from gradloom.compiler.ir.sizes import Minimum, QuotientBySize, RemainderBySize
from gradloom.runtime.executable import Slot
from gradloom.runtime.formulas import Formula, Variable, evaluate
from gradloom.runtime.varying import SizeReader


def formula_of(size: Size) -> Formula:
    match size:
        case int():
            return size
        case Dim(name):
            return name
        case Product(factors):
            return _joined("*", map(formula_of, factors))
        case Quotient(left, right) | QuotientBySize(left, right):
            return ["//", formula_of(left), formula_of(right)]
        case Remainder(left, right) | RemainderBySize(left, right):
            return ["%", formula_of(left), formula_of(right)]
        case Minimum(left, right):
            return ["min", formula_of(left), formula_of(right)]
    terms = [formula_of(a) if f == 1 else ["*", f, formula_of(a)] for a, f in size.terms]
    return _joined("+", iter([*terms, size.offset] if size.offset or not terms else terms))


def _joined(operation: str, operands: Iterator[Formula]) -> Formula:
    return reduce(lambda left, right: [operation, left, right], operands)


def slot_of(tensor: Tensor, is_number: bool = False) -> Slot:
    return Slot(tuple(map(formula_of, tensor.shape)), tensor.dtype.numpy, is_number)


def variables_of(inputs: Sequence[Tensor]) -> list[Variable]:
    """In the order of `graph.dims`."""
    return [
        Variable(dim.name, dim.low, dim.high, place, axis, formula_of(scale), formula_of(offset))
        for dim, place, axis, scale, offset in dim_equations([tensor.shape for tensor in inputs])
    ]


def size_at(size: Size, sizes: Mapping[str, int]) -> int:
    return max(evaluate(formula_of(size), sizes), 0)


def sample_sizes(name: str, graph: Graph, given: Mapping[str, object]) -> dict[str, int]:
    """For a trial run: what the arrays among the `given` inputs tell, or else the typical ones."""
    arrays = [(x, a) for x in graph.inputs if isinstance(a := given.get(x.name), np.ndarray)]
    inputs = [tensor for tensor, _ in arrays]
    names, slots = [tensor.name for tensor in inputs], list(map(slot_of, inputs))
    typical = {dim.name: dim.typical for dim in graph.dims}
    reader = SizeReader(name, variables_of(inputs), names, slots)
    return reader.read(tuple(array.shape for _, array in arrays), typical)


def precondition_messages(graph: Graph) -> list[str]:
    """In the order of the program's."""
    bounds = [f"`{dim.name}` must be from {dim.low} to {dim.high}" for dim in graph.dims]
    return [*bounds, *graph.requirements.values()]
