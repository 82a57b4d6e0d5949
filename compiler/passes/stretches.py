"""Has a gradient keep some of a loop's carries, and compute each stretch between them again.

    loop t forwards:                    loop k forwards:  keep the carries;  run stretch k
        stack s[t]               ->     loop k backwards:
    loop t backwards:                       run stretch k from its carries, and stack s
        read s[t]                           run stretch k backwards, and read s

Of n steps, about twice the root of n are then stored. It follows the passes on bodies, and leaves
those as they are. So they are scheduled alike, and every bit of the result stays the same.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from math import sqrt

from gradloom.compiler.ir.builder import GraphBuilder
from gradloom.compiler.ir.control import Cond, Loop
from gradloom.compiler.ir.control_building import add_loop
from gradloom.compiler.ir.dtypes import I64
from gradloom.compiler.ir.expr import Tensor, bounded, load, non_negative
from gradloom.compiler.ir.graph import Control, Graph, Node, Token, axes_for, reshaped
from gradloom.compiler.ir.index import Index, Size, index_of, most, typical
from gradloom.compiler.ir.shapes import flatten, unflatten
from gradloom.compiler.ir.sizes import ceil_div
from gradloom.compiler.ir.traversal import readers

# Running a loop twice takes time, so it has to save this many bytes, and this share of them.
_LEAST_BYTES, _LEAST_GAIN = 48 << 20, 3


def recompute_stretches(graph: Graph) -> Graph:
    if not any(isinstance(node, Control) for node in graph.nodes):
        return graph
    nodes = [
        replace(n, bodies=tuple(map(recompute_stretches, n.bodies)))
        if isinstance(n, Control)
        else n
        for n in graph.nodes
    ]
    reader, replaced = readers(nodes), dict[Node, Sequence[Node]]()
    for first in (node for node in nodes if isinstance(node, Loop)):
        stacks: dict[Loop, list[Tensor]] = {}
        for stack in first.results(first.writes).slices:
            match list(dict.fromkeys(reader[stack])):
                case [Loop() as second] if stack not in graph.roots and _unwinds(
                    first, second, stack
                ):
                    stacks.setdefault(second, []).append(stack)
        for second, saved in stacks.items():
            if replaced.keys().isdisjoint([first, second]) and (size := _stretch(first, saved)):
                replaced[first], replaced[second] = _Stretches(first, second, saved, size).nodes()
    return graph.with_nodes(new for node in nodes for new in replaced.get(node, [node]))


def _unwinds(first: Loop, second: Loop, stack: Tensor) -> bool:
    given = second.operands(second.reads)
    is_opposite = first.length == second.length and first.backwards != second.backwards
    return is_opposite and stack not in (*given.carries, *given.invariants)


def _stretch(loop: Loop, stacks: Collection[Tensor]) -> int | None:
    """The number of steps in one that takes the least memory, if that pays."""
    assert loop.length is not None
    steps, stored = typical(loop.length), sum(stack.bytes for stack in stacks)
    if stored < _LEAST_BYTES:
        return None
    carried = sum(carry.bytes for carry in loop.parameters.carries)

    def memory(size: int) -> float:
        """Unless it divides the length, the loops' other results have to be copied."""
        is_exact = ceil_div(loop.length or 0, size) * size == loop.length
        return (stored * size / steps + carried * steps / size) * (1 if is_exact else 1.25)

    best = min(range(2, 4 * int(sqrt(steps)) + 3), key=memory)
    return best if _LEAST_GAIN * memory(best) <= stored else None


class _Stretches:
    def __init__(self, first: Loop, second: Loop, saved: Sequence[Tensor], size: int) -> None:
        assert first.length is not None
        self.first, self.second, self.saved, self.size = first, second, saved, size
        self.length, self.count = first.length, ceil_div(first.length, size)

    def nodes(self) -> tuple[list[Node], list[Node]]:
        """Those in place of each of the two loops."""
        first, second = self.first, self.second
        kept = [tensor for tensor in first.writes if tensor not in self.saved]

        builder, carries = self._outer_body(first)
        results = self._run(builder, first, carries, {}, kept[first.carried :])
        forward, checkpoints = self._outer_loop(
            first, builder.finish([*results, *carries]), [], kept
        )

        builder, carries = self._outer_body(second)
        starts = [builder.input(c.name, c.shape, c.dtype) for c in first.parameters.carries]
        # The first run has printed.
        starts = [
            builder.zeros_like(start) if isinstance(carry, Token) else start
            for start, carry in zip(starts, first.parameters.carries)
        ]
        stacks = self._run(builder, first, starts, {}, self.saved)[first.carried :]
        slices, wanted = dict(zip(self.saved, stacks)), second.results(second.writes).slices
        body = builder.finish(self._run(builder, second, carries, slices, wanted))
        return forward, self._outer_loop(second, body, checkpoints, second.writes)[0]

    def _outer_body(self, loop: Loop) -> tuple[GraphBuilder, list[Tensor]]:
        builder = GraphBuilder()
        builder.input("stretch", (), I64)
        return builder, [builder.input(c.name, c.shape, c.dtype) for c in loop.parameters.carries]

    def _outer_loop(
        self, loop: Loop, body: Graph, sliced: Sequence[Tensor], results: Sequence[Tensor]
    ) -> tuple[list[Node], list[Tensor]]:
        """Nodes that define these results of the loop, and the further stacks that they make."""
        builder, starts = GraphBuilder(), loop.operands(loop.reads).carries
        written = add_loop(builder, body, starts, sliced, self.count, loop.backwards)
        exact = len(results) if self.count * self.size == self.length else loop.carried
        # There is no node for a loop that only saved, and had no carries.
        own = [node.writing(dict(zip(written, results[:exact]))) for node in builder.nodes]
        copies = map(reshaped, results[exact:], written[exact:])
        return [*map(_with_own_tensors, own), *copies], written[len(results) :]

    def _run(
        self,
        outer: GraphBuilder,
        loop: Loop,
        starts: Sequence[Tensor],
        slices: Mapping[Tensor, Tensor],
        wanted: Collection[Tensor],
    ) -> list[Tensor]:
        """Adds one stretch of a loop. Gives its last carries, and its part of the wanted stacks."""
        builder, own, given = GraphBuilder(), loop.parameters, loop.operands(loop.reads)
        within = builder.input("t", (), I64)
        carries = [builder.input(c.name, c.shape, c.dtype) for c in own.carries]
        stretch = bounded(load(outer.inputs[0], ()), most(self.count))
        time = stretch * self.size + bounded(load(within, ()), self.size)
        rows = [
            builder.input(row.name, row.shape, row.dtype)
            if whole in slices
            else _looked_up(builder, row, whole, time, self.length)
            for row, whole in zip(own.slices, given.slices)
        ]
        # The last stretch may reach past the end.
        is_inside = builder.compute("is_inside", (), non_negative(index_of(self.length) - 1 - time))
        reads = (is_inside, builder.compute("t", (), time), *carries, *rows, *given.invariants)
        writes = tuple(map(replace, loop.body.outputs))
        builder.nodes.append(Cond(writes, reads, (loop.body, _idle(loop))))
        outputs = [t for k, t in enumerate(writes) if k < loop.carried or loop.writes[k] in wanted]
        sliced = [slices[whole] for whole in given.slices if whole in slices]
        return add_loop(outer, builder.finish(outputs), starts, sliced, self.size, loop.backwards)


def _looked_up(
    builder: GraphBuilder, row: Tensor, whole: Tensor, time: Index, length: Size
) -> Tensor:
    axes = axes_for(row.shape)
    subscripts: Sequence[Index] = (time, *axes)
    if whole.shape != (length, *row.shape):
        subscripts = unflatten(flatten(subscripts, (length, *row.shape)), whole.shape)
    return builder.compute(row.name, axes, load(whole, subscripts))


def _idle(loop: Loop) -> Graph:
    """A body that hands on its carries."""
    builder = GraphBuilder()
    builder.inputs += loop.body.inputs
    rows = map(builder.zeros_like, loop.results(loop.body.outputs).slices)
    return builder.finish([*loop.parameters.carries, *rows])


def _with_own_tensors(node: Node) -> Node:
    """Lowering takes a tensor for one buffer, so no two bodies may have one in common."""
    if not isinstance(node, Control):
        return node
    bodies = (body.renamed({t: replace(t) for t in body.inputs}) for body in node.bodies)
    return replace(
        node, bodies=tuple(b.with_nodes(map(_with_own_tensors, b.nodes)) for b in bodies)
    )
