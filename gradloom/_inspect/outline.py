"""What ties a program back to its source: the stages of each kernel, and where they came from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gradloom._inspect.wording import counted
from gradloom._values.quoting import quoted
from gradloom.compiler.ir.control import Loop
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.graph import Control, Node, Stage
from gradloom.compiler.ir.join import Join, Split
from gradloom.compiler.ir.printing import Names, printable
from gradloom.compiler.ir.terms import Term
from gradloom.compiler.ir.traversal import reachable
from gradloom.compiler.loops.changes import find_changes
from gradloom.compiler.loops.frame import Frame
from gradloom.compiler.loops.ir import Block, Branch, Kernel, Launch, Repeat, Step, walk
from gradloom.compiler.loops.kernel import KernelLowering
from gradloom.compiler.loops.lowering import unread_outputs
from gradloom.compiler.loops.printing import entry_lines
from gradloom.compiler.pipeline import Compilation
from gradloom.compiler.schedule.group import Group
from gradloom.dsl.diagnostics import Error, suggest
from gradloom.dsl.lazy import lazy


@dataclass(frozen=True, eq=False)
class Run:
    """One launch. Equal groups of stages share a kernel, which is named after the first."""

    step: int  # its position among all launches
    number: int  # of its kernel
    launch: Launch
    group: Group
    around: tuple[Repeat | Branch, ...] = ()

    @property
    def place(self) -> str:
        """Such as "in a branch in a loop of 9 steps", or nothing."""
        return " ".join(f"in {_described(step)}" for step in reversed(self.around))

    @property
    def kernel(self) -> Kernel:
        return self.launch.kernel

    @property
    def name(self) -> str:
        return printable(self.kernel.name)

    @property
    def blocks(self) -> list[tuple[Block, int]]:
        """The code of each stage, with its position. The kernel must have this launch's names."""
        names = enumerate(stage.tensor.name for stage in self.group.stages)
        return [
            (block, next(k for k, name in names if name == block.title.rpartition(": ")[0]))
            for block in walk(self.kernel.body)
            if isinstance(block, Block)
        ]


def _described(step: Repeat | Branch) -> str:
    if isinstance(step, Branch):
        return "a branch"
    if isinstance(step.length, int):
        return f"a loop of {counted(step.length, 'step')}"
    return "a loop" if step.length is None else f"a loop of {step.length} steps"


def _launches(
    steps: Sequence[Step], *around: Repeat | Branch
) -> Iterator[tuple[Launch, tuple[Repeat | Branch, ...]]]:
    for step in steps:
        if isinstance(step, Launch):
            yield step, around
        elif isinstance(step, Repeat):
            yield from _launches(step.body, *around, step)
        elif isinstance(step, Branch):
            yield from _launches([*step.then, *step.otherwise], *around, step)


def _handovers(nodes: Sequence[Node]) -> Iterator[tuple[Tensor, Tensor]]:
    """Each input of a body and each result of a control, with a tensor that gives it its value."""
    for node in (node for node in nodes if isinstance(node, Control)):
        if isinstance(node, Join):
            yield from ((node.writes[0], part) for part in node.reads)
        if isinstance(node, Split):
            yield from ((part, node.reads[0]) for part in node.writes)
        for body in node.bodies:
            if isinstance(node, Loop):
                yield from zip(body.inputs[1:], node.reads)
                yield from zip(node.parameters.carries, body.outputs)
            else:
                yield from node.shared(body).items()
            yield from zip(node.writes, body.outputs)
            yield from _handovers(body.nodes)


class Outline:
    def __init__(self, compilation: Compilation) -> None:
        self.compilation, self.program = compilation, compilation.program
        numbers = {kernel: number for number, kernel in enumerate(self.program.kernels)}
        pairs = zip(_launches(self.program.steps), compilation.schedule.groups, strict=True)
        self.runs = [
            Run(step, numbers[launch.kernel], launch, group, around)
            for step, ((launch, around), group) in enumerate(pairs)
        ]
        self.runs_of: list[list[Run]] = [[] for _ in numbers]  # by the number of a kernel
        for run in self.runs:
            self.runs_of[run.number].append(run)
        self.kernels = [runs[0] for runs in self.runs_of]
        self.stages = [stage for run in self.runs for stage in run.group.stages]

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

    def unshared(self, run: Run) -> Run:
        """With the same code, but in the names of this launch's own tensors."""
        if run is self.kernels[run.number]:
            return run
        frame = Frame(self.compilation.schedule, run.group)
        kernel = KernelLowering(frame, self._unread_outputs, self._changes).lower()
        return replace(run, launch=replace(run.launch, kernel=kernel))

    @lazy
    def _unread_outputs(self) -> set[Tensor]:
        return unread_outputs(self.compilation.schedule)

    @lazy
    def _changes(self) -> dict[Stage, Term]:
        return find_changes(self.compilation.schedule, self.compilation.program)

    @lazy
    def names(self) -> Names:
        """As the listing of the loops has them."""
        names = Names()
        entry_lines(self.program, names)
        return names

    def name_of(self, tensor: Tensor) -> str:
        """Buffers of the same name are told apart by a number."""
        return self.names(tensor) if tensor in self._buffers else printable(tensor.name)

    @lazy
    def _buffers(self) -> set[Tensor]:
        return {*self.program.arguments, *self.program.arena, *self.program.aliases}

    def results(self, run: Run) -> str:
        """The names of what a launch leaves behind."""
        stored = (stage for stage in run.group.stages if stage.tensor not in run.group.private)
        return ", ".join(self.name_of(self.result(stage)) for stage in stored)

    def result(self, stage: Stage) -> Tensor:
        """What it writes: its tensor, or parts of that for the next kernel to combine."""
        return self.compilation.schedule.partials.get(stage, stage.tensor)

    @lazy
    def writers(self) -> dict[Tensor, Run]:
        return {self.result(stage): run for run in self.runs for stage in run.group.stages}

    def origins(self, tensor: Tensor) -> list[Tensor]:
        """What loops and branches hand on to become this tensor. Any other is its own origin."""
        found = reachable([tensor], lambda later: self._givers.get(later, ()))
        return [origin for origin in found if origin not in self._givers]

    @lazy
    def _givers(self) -> dict[Tensor, list[Tensor]]:
        givers = defaultdict(list)
        for tensor, giver in _handovers(self.compilation.graph.nodes):
            givers[tensor].append(giver)
        return dict(givers)

    def reads(self, stage: Stage) -> list[Tensor]:
        return list(dict.fromkeys(origin for t in stage.reads for origin in self.origins(t)))

    @lazy
    def backward(self) -> set[Tensor]:
        """The gradients, which are known by their names, and all that is computed from them."""
        stages = [*self.compilation.source.stages, *self.stages]
        reader = defaultdict(list)
        for stage in stages:
            for tensor in self.reads(stage):
                reader[tensor].append(stage.tensor)
        tensors = [*self.compilation.source.inputs, *(stage.tensor for stage in stages)]
        gradients = [tensor for tensor in tensors if "grad" in tensor.name.split(".")[1:]]
        late = reachable(gradients, reader.__getitem__)
        return {*late, *(self.result(stage) for stage in self.stages if stage.tensor in late)}

    @lazy
    def saved(self) -> set[Tensor]:
        """What the forward pass computes, and the backward pass reads."""
        forward = {stage.tensor for stage in self.stages} - self.backward
        late = (stage for stage in self.stages if stage.tensor in self.backward)
        return {tensor for stage in late for tensor in self.reads(stage) if tensor in forward}
