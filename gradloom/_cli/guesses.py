"""Made-up tensors that fit the signature of an op."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, get_args

from gradloom.compiler.frontend.calls import Elaborator
from gradloom.compiler.frontend.scope import Scope
from gradloom.compiler.frontend.signatures import Signature
from gradloom.compiler.frontend.values import Array, Value, as_shape, as_size
from gradloom.compiler.ir.builder import GraphBuilder
from gradloom.compiler.ir.dtypes import BOOL, F32, I32, DType
from gradloom.compiler.ir.expr import Tensor
from gradloom.dsl import syntax
from gradloom.dsl.modules import Definition

Order = Literal["equal", "ascending", "descending"]

_SIZE = 12  # has many divisors, for ops that split an axis


@dataclass(frozen=True)
class Sizes:
    order: Order
    smallest: int
    pack_length: int

    def take(self, count: int) -> list[int]:
        """Unequal sizes lie far apart, so that a strided read of the larger one fits."""
        factors = (1 if self.order == "equal" else k**3 for k in range(1, count + 1))
        return sorted((self.smallest * k for k in factors), reverse=self.order == "descending")

    def width(self, dimension: syntax.Dimension) -> int:
        return self.pack_length if dimension.is_pack else 1


def size_guesses(op: Definition) -> list[Sizes]:
    """Equal, ascending and descending; then as the op's own numbers suggest, as in `x[99]`."""
    lengths = (1, 2, 3, 4, 0) if any(d.is_pack for d in _dimensions(op)) else (0,)
    literals = (node.value for node in op.syntax.walk() if isinstance(node, syntax.Literal))
    numbers = {n + extra for n in literals if type(n) is int and n > 1 for extra in (0, 1)}
    return [
        *(Sizes(order, _SIZE, length) for order in get_args(Order) for length in lengths),
        *(Sizes("equal", number, length) for number in sorted(numbers) for length in lengths),
    ]


def type_guesses(op: Definition) -> Iterator[dict[str, DType]]:
    """f32 for every type variable, and then with one of them an integer or a bool."""
    elements = (parameter.type.element.name for parameter in op.syntax.parameters if parameter.type)
    floats = {name: F32 for name in elements if name not in map(str, DType)}
    yield floats
    for name, dtype in itertools.product(floats, (I32, BOOL)):
        yield floats | {name: dtype}


def made_up_tensors(
    op: Definition, builder: GraphBuilder, types: Mapping[str, DType], sizes: Sizes
) -> dict[str, Value]:
    """An input for each tensor parameter, and two for a list. Attributes keep their defaults."""
    scope, evaluate = Scope(GraphBuilder(), op.module, op.syntax.name), Elaborator().evaluate
    declared = {p.name: p.type for p in op.syntax.parameters if p.type}
    scope.names.update(types)
    for parameter in op.syntax.parameters:
        if parameter.default and not parameter.type:
            scope.names[parameter.name] = evaluate(parameter.default, scope)

    named = {d.size.name: d for d in _dimensions(op) if isinstance(d.size, syntax.Name)}
    supply = iter(sizes.take(sum(map(sizes.width, named.values()))))
    for name, dimension in named.items():
        taken = list(itertools.islice(supply, sizes.width(dimension)))
        scope.names.setdefault(name, taken if dimension.is_pack else taken[0])

    def extents(dimension: syntax.Dimension) -> tuple[int, ...]:
        size = evaluate(dimension.size, scope) if dimension.size else sizes.take(sizes.pack_length)
        return as_shape(size) if dimension.is_pack else (as_size(size),)

    def tensor(name: str, type: syntax.TensorType) -> Array:
        signature = Signature(scope, evaluate)
        dtype = signature.dtype_of(type)
        as_written = Array.of(Tensor(name, sum(map(extents, type.dimensions), ()), dtype))
        return Array.of(builder.input(name, signature.unview(name, as_written, type).shape, dtype))

    return {
        name: [tensor(name, type), tensor(name, type)] if type.is_list else tensor(name, type)
        for name, type in declared.items()
    }


def _dimensions(op: Definition) -> list[syntax.Dimension]:
    types = (parameter.type for parameter in op.syntax.parameters if parameter.type)
    return [dimension for type in types for dimension in type.dimensions]
