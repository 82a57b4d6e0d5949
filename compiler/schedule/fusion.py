"""Groups nodes into kernels, whose stages share outer tile loops.

Each node joins the group that saves most by taking it in, or starts one. A group saves the traffic
of tensors that stay in the cache between its stages; it pays by losing the axes, and so the tiles,
that the newcomer does not share.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.graph import Scan, Stage, stages_of
from gradloom.compiler.ir.traversal import readers
from gradloom.compiler.schedule.axes import SharedAxis, joined_axes, own_axes
from gradloom.compiler.schedule.layout import Layouts
from gradloom.compiler.schedule.registers import Nest, RegisterTiler
from gradloom.compiler.schedule.tiling import Tiler, Tiling
from gradloom.compiler.target import Target

# These keep the time linear in the size of the graph.
_MOST_STAGES = 32
_LOOK_BACK = 24
_MOST_CANDIDATES = 3


@dataclass(frozen=True, eq=False)
class Group:
    nodes: tuple[Stage | Scan, ...]
    stages: tuple[Stage, ...]
    axes: tuple[SharedAxis, ...]
    private: frozenset[Tensor]  # what nothing outside the group reads
    tiling: Tiling
    nests: Mapping[Stage, Nest]
    reads: frozenset[Tensor]
    writes: frozenset[Tensor]


class Fuser:
    def __init__(
        self,
        nodes: Sequence[Stage | Scan],
        roots: Sequence[Tensor],
        tilers: Mapping[Stage, RegisterTiler],
        layouts: Layouts,
        target: Target,
    ) -> None:
        self.nodes, self.roots = nodes, set(roots)
        self.tilers, self.layouts, self.target = tilers, layouts, target
        self.readers = readers(stages_of(nodes))
        self.groups: list[Group] = []

    def run(self) -> list[Group]:
        for node in self.nodes:
            self._place(node)
        return self.groups

    def _place(self, node: Stage | Scan) -> None:
        alone = self._group((node,), own_axes(node))
        best: tuple[float, int, Group] | None = None
        for position in self._candidates(node):
            group = self.groups[position]
            joined = self._group(
                (*group.nodes, node), joined_axes(group.axes, group.stages, alone.axes)
            )
            saving = group.tiling.cycles + alone.tiling.cycles - joined.tiling.cycles
            if saving > (best[0] if best else 0):
                best = saving, position, joined
        if best is None:
            self.groups.append(alone)
            return
        _, position, joined = best
        later, dependents = self.groups[position + 1 :], self._dependents(position)
        self.groups[position:] = [*(g for g in later if g not in dependents), joined, *dependents]

    def _candidates(self, node: Stage | Scan) -> list[int]:
        """The recent groups that the node may join, those with the most data in common first."""
        reads, shared_bytes = set(node.reads), {}
        for position in reversed(range(max(0, len(self.groups) - _LOOK_BACK), len(self.groups))):
            group = self.groups[position]
            shared = sum(tensor.bytes for tensor in reads & (group.reads | group.writes))
            is_related = shared or position == len(self.groups) - 1
            if not is_related or len(group.stages) >= _MOST_STAGES:
                continue
            if all(reads.isdisjoint(other.writes) for other in self._dependents(position)):
                shared_bytes[position] = shared
        return sorted(shared_bytes, key=lambda position: -shared_bytes[position])[:_MOST_CANDIDATES]

    def _dependents(self, position: int) -> list[Group]:
        tainted, dependents = set(self.groups[position].writes), []
        for group in self.groups[position + 1 :]:
            if not tainted.isdisjoint(group.reads):
                dependents.append(group)
                tainted |= group.writes
        return dependents

    def _group(self, nodes: tuple[Stage | Scan, ...], axes: Sequence[SharedAxis]) -> Group:
        stages = tuple(stages_of(nodes))
        writes, members = frozenset(stage.tensor for stage in stages), set(stages)
        private = frozenset(t for t in writes - self.roots if members.issuperset(self.readers[t]))
        tiler = Tiler(stages, axes, self.tilers, private, self.layouts, self.target)
        tiling = tiler.best()
        reads = frozenset(tensor for stage in stages for tensor in stage.reads)
        return Group(
            nodes, stages, tuple(axes), private, tiling, tiler.nests(tiling.tiles), reads, writes
        )
