"""A tensor that differs from another in a few places, which can be made in the other's memory.

    y = x, but for:
        y[t, j] = row[j] for j

Lowering copies `x` and then runs the patch. The copy goes if nothing reads `x` afterwards.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple, cast

from gradloom.compiler.ir.builder import GraphBuilder
from gradloom.compiler.ir.expr import Load, Tensor, load
from gradloom.compiler.ir.graph import Control, Graph, Stage
from gradloom.compiler.ir.index import Index, Var
from gradloom.compiler.ir.terms import Term


class Places(NamedTuple):
    """Where each value goes. Only one variable can lead to a place twice, and it runs in order."""

    subscripts: tuple[Index, ...]
    variables: tuple[Var, ...]  # the axes of the values
    over: tuple[Var, ...]  # all but those that are a whole axis of the tensor
    may_repeat: bool


@dataclass(frozen=True, eq=False)
class Update(Control):
    """It reads the base, the values and any positions. Its body is one stage, the patch."""

    may_repeat: bool

    @property
    def base(self) -> Tensor:
        return self.reads[0]

    @property
    def values(self) -> Tensor:
        return self.reads[1]

    @property
    def patch(self) -> Stage:
        return cast(Stage, self.bodies[0].nodes[0])

    @property
    def places(self) -> Places:
        patch = self.patch.reading(self.shared(self.bodies[0]))
        axes = enumerate(zip(cast(Load, patch.body).subscripts, self.values.shape))
        # A load has folded the axes of size 1.
        variables = tuple(s if isinstance(s, Var) else Var(f"unit.{k}", n) for k, (s, n) in axes)
        return Places(patch.subscripts, variables, patch.over, self.may_repeat)


def add_update(
    builder: GraphBuilder, reducer: str, base: Tensor, places: Places, value: Term
) -> Tensor:
    """The reducer may also be "set", for which the last value to reach a place stays."""
    values, result = builder.compute("values", places.variables, value), replace(base)
    body = load(values, places.variables)
    patch = Stage(replace(base), places.subscripts, body, reducer, places.over, is_patch=True)
    patch = patch.absorbing([cast(Stage, builder.nodes[-1])])
    graph = Graph((values,), (patch,), (patch.tensor,)).closed()
    own = graph.renamed({tensor: replace(tensor) for tensor in graph.inputs})
    builder.nodes.append(Update((result,), (base, *graph.inputs), (own,), places.may_repeat))
    return result
