"""Has stages write straight into the outputs, and gives every output a stage of its own.

t[i, j] = sum(...)        ->    y[j, i] = sum(...)
y[j, i] = t[i, j]
"""

from __future__ import annotations

from dataclasses import replace

from gradloom.compiler.ir.expr import TRUE, Load, Tensor, inside, load, number_of
from gradloom.compiler.ir.graph import NO_FAULT, Graph, Stage, reshaped
from gradloom.compiler.ir.shapes import flatten, volume
from gradloom.compiler.ir.terms import Term
from gradloom.compiler.ir.traversal import producers


def elide_output_copies(graph: Graph) -> Graph:
    producer, roots = producers(graph.stages), set(graph.roots)
    # The tensor that takes a source's place, and which axis of the source each of its axes is.
    successors: dict[Tensor, tuple[Tensor, list[int]]] = {}
    replaced: dict[Tensor, Tensor] = {}
    copies: dict[Tensor, Stage] = {}
    for output in dict.fromkeys(graph.outputs):
        copy = producer.get(output)
        if copy is None or not copy.is_elementwise or not isinstance(copy.body, Load):
            continue
        source = copy.body.tensor
        is_available = source in producer and source not in roots and source not in successors
        if is_available and (order := _axis_order(copy, copy.body)) is not None:
            replaced[output] = Tensor(
                output.name, tuple(source.shape[a] for a in order), source.dtype
            )
            successors[source], copies[source] = (replaced[output], order), copy

    def redirect(read: Load) -> Term:
        if read.tensor not in successors:
            return read
        tensor, order = successors[read.tensor]
        return load(tensor, [read.subscripts[axis] for axis in order])

    stages = []
    for stage in graph.stages:
        if not successors.keys().isdisjoint(stage.reads):
            stage = stage.with_loads(redirect)
        if stage.tensor in successors:
            tensor, order = successors[stage.tensor]
            stage = stage.absorbing([copies[stage.tensor]])
            stage = replace(
                stage, tensor=tensor, subscripts=tuple(stage.subscripts[a] for a in order)
            )
        stages.append(stage)
    return graph.with_nodes(stages).with_roots(replaced)


def copy_sources(graph: Graph) -> dict[Tensor, Tensor]:
    """For each tensor that is a copy of another, in any shape, the first of the line."""
    sources: dict[Tensor, Tensor] = {}
    for stage in graph.nodes:
        if isinstance(stage, Stage) and stage.is_elementwise and isinstance(stage.body, Load):
            source = stage.body.tensor
            if _axis_order(stage, stage.body) == list(range(len(source.shape))):
                sources[stage.tensor] = sources.get(source, source)
    return sources


def _axis_order(copy: Stage, read: Load) -> list[int] | None:
    """An order of the source's axes in which its elements lie as those of the copy do."""
    shape = read.tensor.shape
    if volume(shape) != volume(copy.tensor.shape) or inside(read.subscripts, shape) is not TRUE:
        return None
    position = flatten(copy.axes, copy.tensor.shape)

    def outermost_use(axis: int) -> int:
        return min((copy.axes.index(var) for var in read.subscripts[axis].variables), default=0)

    for order in (list(range(len(shape))), sorted(range(len(shape)), key=outermost_use)):
        if flatten([read.subscripts[a] for a in order], [shape[a] for a in order]) is position:
            return order
    return None


def separate_outputs(graph: Graph) -> Graph:
    """Copies an output that is an input, a constant or another output. Drops settled checks."""
    producer = producers(graph.stages)
    settled = {t for t, stage in producer.items() if number_of(stage.body) == NO_FAULT}
    checks = [check for check in graph.checks if check.tensor not in settled]
    unclaimed = producer.keys() - {check.tensor for check in checks}
    nodes, outputs = list(graph.nodes), []
    for output in graph.outputs:
        if output in unclaimed:
            unclaimed.remove(output)
        else:
            nodes.append(copy := reshaped(replace(output), output))
            output = copy.tensor
        outputs.append(output)
    return replace(graph, nodes=tuple(nodes), outputs=tuple(outputs), checks=tuple(checks))
