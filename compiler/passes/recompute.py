"""Computes a large, cheap tensor again for its late readers, rather than keep it.

    h = relu(z)                      h = relu(z)
    ...                        ->    ...
    dw = sum(h * dy)                 h2 = relu(z);  dw = sum(h2 * dy)

This pays when the operands are kept anyway. The copy then fuses with its reader, and neither
instance has to leave the cache.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from gradloom.compiler.ir.cost import arithmetic_cost
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.graph import Graph
from gradloom.compiler.ir.traversal import in_cycles

_SMALLEST_BYTES = 256 << 10
_MOST_ARITHMETIC = 40  # about the price of writing a vector to memory and reading it back
_NEARBY = 12  # stages; readers this close together are likely to share a kernel


def recompute_for_late_readers(graph: Graph) -> Graph:
    stages = graph.stages
    kept = {*graph.inputs, *graph.constants, *graph.roots}
    recurrent = in_cycles(stages)
    # A slot holds a stage, after the copies that were made for it.
    slots = [[stage] for stage in stages]
    read_in: defaultdict[Tensor, set[int]] = defaultdict(set)
    for position, stage in enumerate(stages):
        for tensor in stage.reads:
            read_in[tensor].add(position)

    cheap: dict[Tensor, tuple[int, float]] = {}  # its price, and until when it can be had for that
    for stage in stages:
        if (
            stage.is_elementwise
            and stage not in recurrent
            and stage.tensor.bytes >= _SMALLEST_BYTES
        ):
            price, until = arithmetic_cost(stage.body), float("inf")
            large = [tensor for tensor in stage.reads if 4 * tensor.size > stage.tensor.size]
            for tensor in large:
                alive = float("inf") if tensor in kept else max(read_in[tensor])
                extra, longer = cheap.get(tensor, (0, 0))
                price, until = price + extra, min(until, max(alive, longer))
            if price <= _MOST_ARITHMETIC and len(large) <= 1 and stage.tensor not in kept:
                cheap[stage.tensor] = price, until

    for position, stage in reversed(list(enumerate(stages))):
        if stage.tensor not in cheap:
            continue
        instance, previous = stage.tensor, position
        for reader in sorted(read_in[stage.tensor]):
            is_far = reader - previous > _NEARBY and reader <= cheap[stage.tensor][1] + _NEARBY
            if is_far and stages[reader] not in recurrent:
                instance = replace(stage.tensor)
                slots[reader].insert(0, replace(stage, tensor=instance))
                for tensor in stage.reads:
                    read_in[tensor].add(reader)
            slots[reader] = [other.reading({stage.tensor: instance}) for other in slots[reader]]
            previous = reader
    return graph.with_nodes(stage for slot in slots for stage in slot)
