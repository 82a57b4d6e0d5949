"""Inlines calls, and drops what no output needs. Puts each node after those that it reads.

    y = f(x);  z = exp(x);  return y      ->      y = (the body of f);  return y

Equal loops merge on the way, and a control loses the results that nothing needs.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import compress

from gradloom.compiler.ir.control import Loop
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.graph import Control, Graph, Stage, flattened
from gradloom.compiler.ir.traversal import dependency_order, live_nodes, read_early
from gradloom.compiler.passes.equal_loops import merge_equal_loops


def prune(graph: Graph) -> Graph:
    nodes = list(flattened(graph.nodes))
    if any(isinstance(node, Control) for node in nodes):
        nodes = _with_trimmed_controls(list(merge_equal_loops(nodes)), graph.roots)
    live = live_nodes(nodes, graph.roots)
    if read_early(live):  # otherwise they are in order already
        live = [node for component in dependency_order(live) for node in component]
    used = {*graph.roots, *(tensor for node in live for tensor in node.reads)}
    constants = {tensor: array for tensor, array in graph.constants.items() if tensor in used}
    return replace(graph, nodes=tuple(live), constants=constants)


def _with_trimmed_controls(
    nodes: Sequence[Stage | Control], roots: Sequence[Tensor]
) -> list[Stage | Control]:
    needed, trimmed = set(roots), {}
    for component in reversed(list(dependency_order(nodes))):
        if not any(tensor in needed for node in component for tensor in node.writes):
            continue
        for node in component:
            if isinstance(node, Control) and node.bodies:
                trimmed[node] = node = _trimmed(node, needed)
            needed.update(node.reads)
    return [trimmed.get(node, node) if isinstance(node, Control) else node for node in nodes]


def _trimmed(node: Control, needed: Container[Tensor]) -> Control:
    """Without the results that nothing needs, and the operands that only they did."""
    kept = [tensor in needed for tensor in node.writes]
    if isinstance(node, Loop):
        return _trimmed_loop(node, kept)
    bodies = [_giving(body, kept) for body in node.bodies]
    shared = len(node.shared(bodies[0]))
    used = [any(flags) for flags in zip(*map(_used_inputs, bodies))]
    used[: len(used) - shared] = [True] * (len(used) - shared)
    return replace(
        node,
        writes=tuple(compress(node.writes, kept)),
        reads=tuple(compress(node.reads, [True] * (len(node.reads) - len(used)) + used)),
        bodies=tuple(replace(b, inputs=tuple(compress(b.inputs, used))) for b in bodies),
    )


def _trimmed_loop(loop: Loop, kept: list[bool]) -> Loop:
    """A carry stays if a later step needs it."""
    kept[0] |= loop.length is None
    while True:
        body = _giving(loop.body, kept)
        used = _used_inputs(body)[1:]
        carries = [a or b for a, b in zip(kept[: loop.carried], used)]
        if carries == kept[: loop.carried]:
            break
        kept[: loop.carried] = carries
    used[: loop.carried] = carries
    return replace(
        loop,
        writes=tuple(compress(loop.writes, kept)),
        reads=tuple(compress(loop.reads, used)),
        bodies=(replace(body, inputs=tuple(compress(body.inputs, [True, *used]))),),
        carried=sum(carries),
        sliced=sum(loop.operands(used).slices),
    )


def _giving(body: Graph, kept: Sequence[bool]) -> Graph:
    return prune(replace(body, outputs=tuple(compress(body.outputs, kept))))


def _used_inputs(body: Graph) -> list[bool]:
    used = {*body.outputs, *(tensor for node in body.nodes for tensor in node.reads)}
    return [tensor in used for tensor in body.inputs]
