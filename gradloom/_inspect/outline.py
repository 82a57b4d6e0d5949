"""What ties a program back to its source: the stages of each kernel, and where they came from."""

from __future__ import annotations

from dataclasses import dataclass

from gradloom._inspect.attribution import Attribution
from gradloom._values.quoting import quoted
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.graph import Stage
from gradloom.compiler.ir.printing import printable
from gradloom.compiler.ir.traversal import reachable, readers
from gradloom.compiler.loops.ir import Block, Kernel, Launch
from gradloom.compiler.loops.printing import walk
from gradloom.compiler.pipeline import Compilation
from gradloom.compiler.schedule.group import Group
from gradloom.dsl.diagnostics import Error, suggest
from gradloom.dsl.lazy import lazy


@dataclass(frozen=True, eq=False)
class Run:
    """One launch. Equal groups of stages share a kernel, which is named after the first."""

    number: int  # of its kernel
    launch: Launch
    group: Group

    @property
    def kernel(self) -> Kernel:
        return self.launch.kernel

    @property
    def name(self) -> str:
        return printable(self.kernel.name)

    @property
    def blocks(self) -> list[tuple[Block, Stage]]:
        """The code of each stage."""
        stages = {(stage.tensor.name, stage.span): stage for stage in self.group.stages}
        blocks = (part for part in walk(self.kernel.body) if isinstance(part, Block))
        return [(block, stages[block.title.rpartition(": ")[0], block.span]) for block in blocks]


class Outline:
    def __init__(self, compilation: Compilation) -> None:
        self.compilation, self.program = compilation, compilation.program
        numbers = {kernel: number for number, kernel in enumerate(self.program.kernels)}
        pairs = zip(self.program.launches, compilation.schedule.groups, strict=True)
        self.runs = [Run(numbers[launch.kernel], launch, group) for launch, group in pairs]
        self.runs_of: list[list[Run]] = [[] for _ in numbers]  # by the number of a kernel
        for run in self.runs:
            self.runs_of[run.number].append(run)
        self.kernels = [runs[0] for runs in self.runs_of]
        self.stages = [stage for run in self.runs for stage in run.group.stages]
        self.spans = Attribution(compilation, self.stages).spans

    def find(self, kernel: int | str) -> Run:
        """By number, or the first of that name."""
        for run in self.kernels:
            if str(kernel) in (str(run.number), run.name):
                return run
        names = [run.name for run in self.kernels]
        known = ", ".join(f"{number} ({name})" for number, name in enumerate(names[:8]))
        more = f" and {len(names) - 8} more" * (len(names) > 8)
        hint = suggest(str(kernel), names) or f"It has {known or 'none'}{more}."
        raise Error(f"the program has no kernel {quoted(kernel)}. {hint}")

    def result(self, stage: Stage) -> Tensor:
        """What it writes: its tensor, or parts of that for the next kernel to combine."""
        return self.compilation.schedule.partials.get(stage, stage.tensor)

    @lazy
    def backward(self) -> set[Tensor]:
        """The gradients, which are known by their names, and all that is computed from them."""
        stages = [*self.compilation.source.stages, *self.stages]
        reader = readers(stages)
        tensors = [*self.compilation.source.inputs, *(stage.tensor for stage in stages)]
        gradients = [tensor for tensor in tensors if "grad" in tensor.name.split(".")[1:]]
        late = reachable(gradients, lambda tensor: [stage.tensor for stage in reader[tensor]])
        return {*late, *(self.result(stage) for stage in self.stages if stage.tensor in late)}

    @lazy
    def saved(self) -> set[Tensor]:
        """What the forward pass computes, and the backward pass reads."""
        forward = {stage.tensor for stage in self.stages} - self.backward
        late = (stage for stage in self.stages if stage.tensor in self.backward)
        return {tensor for stage in late for tensor in stage.reads if tensor in forward}
