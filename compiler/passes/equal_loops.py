"""Runs loops once that differ only in what they stack, as the one does that a gradient adds.

h, ys = loop(x)             ->    h, ys, saved = loop(x)
h2, saved = loop(x)               h2 = h
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from gradloom.compiler.ir.control import Loop
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.fingerprint import Fingerprint
from gradloom.compiler.ir.graph import Control, Stage, reshaped


def merge_equal_loops(nodes: Sequence[Stage | Control]) -> Iterator[Stage | Control]:
    alike: defaultdict[Hashable, list[Loop]] = defaultdict(list)
    for node in nodes:
        if isinstance(node, Loop):
            alike[node.reads, node.carried, node.sliced, node.length, node.backwards].append(node)
    replaced: dict[Stage | Control, Sequence[Stage | Control]] = {}
    for loops in (loops for loops in alike.values() if len(loops) > 1):
        equal: defaultdict[Hashable, list[tuple[Loop, dict[Tensor, int]]]] = defaultdict(list)
        for loop in loops:
            of, body = Fingerprint(), loop.body
            inputs, steps = tuple(map(of.tensor, body.inputs)), of.nodes(body.nodes)
            carries = tuple(map(of.tensor, body.outputs[: loop.carried]))
            equal[inputs, steps, carries].append((loop, of.tensors))
        for (first, numbers), *others in equal.values():
            merged, own = first, list(numbers)
            for loop, theirs in others:
                rows = [own[theirs[row]] for row in loop.results(loop.body.outputs).slices]
                body = replace(merged.body, outputs=(*merged.body.outputs, *rows))
                writes = (*merged.writes, *loop.results(loop.writes).slices)
                merged = replace(merged, writes=writes, bodies=(body,))
                replaced[loop] = [*map(reshaped, loop.writes[: loop.carried], first.writes)]
            replaced[first] = [merged]
    return (new for node in nodes for new in replaced.get(node, [node]))
