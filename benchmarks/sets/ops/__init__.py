"""Every op of the library beside PyTorch eager: forward, and forward with backward."""

from dataclasses import dataclass

from numpy.random import Generator

from benchmarks.names import parameter_names, with_names
from benchmarks.row import Array, Row, Spelling, Spellings, Tensor, normal
from benchmarks.sets.ops import elementwise, indexing, layers, layout, reductions, windows
from benchmarks.sets.ops.case import Case

CASES = {
    case.name: case
    for family in (elementwise, reductions, layout, indexing, windows, layers)
    for case in family.CASES
}


@dataclass(frozen=True)
class OpRow(Row):
    key: str  # Rows are pickled, and a case's functions cannot be.
    backward: bool

    peers = ("torch",)
    brief = True

    @property
    def case(self) -> Case:
        return CASES[self.key]

    @property
    def name(self) -> str:
        return f"{self.key}, {'both' if self.backward else 'forward'}"

    def inputs(self, rng: Generator) -> list[Array]:
        arrays = [input.draw(rng) for input in self.case.inputs.values()]
        return arrays + normal(rng, *self.case.result_shapes) if self.backward else arrays

    def gradloom(self) -> Spellings:
        import gradloom as gl

        case = self.case
        op = getattr(gl.ops, case.op)
        takes_list = "tensors" in parameter_names(op)

        def call(*arrays: Tensor) -> Tensor:
            tensors = {"tensors": arrays} if takes_list else dict(zip(case.inputs, arrays))
            return op(**tensors, **case.attributes)

        spelling = Spelling(
            with_names(call, case.inputs),
            differentiate=self.backward,
            constants=case.constants,
            cotangents=len(case.result_shapes),
        )
        return {"op": spelling}

    def torch(self) -> Spellings:
        case = self.case
        inputs = [input.layout for input in case.inputs.values()]
        results = [case.result_layout] * len(case.result_shapes)
        spelling = Spelling(
            case.torch,
            layouts=inputs + results,
            result_layouts=results + inputs[case.constants :],
            differentiate=self.backward,
            constants=case.constants,
            cotangents=len(results),
            copy_views=True,
        )
        return {"eager": spelling}


class RandomOpRow(OpRow):
    tolerance = float("inf")  # The generators differ, so only types and shapes can agree.


ROWS = [
    (RandomOpRow if case.is_random else OpRow)(key, backward)
    for key, case in CASES.items()
    for backward in ((False, True) if case.has_gradient else (False,))
]
