"""Lowers one group to a kernel: its stages and scans, inside the tile loops that they share."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from gradloom.compiler.ir.expr import TRUE, Tensor, all_of, in_range, non_negative
from gradloom.compiler.ir.graph import Scan, Stage, fresh_var
from gradloom.compiler.ir.index import Var, index_of, literal
from gradloom.compiler.ir.sizes import ceil_div, maximum
from gradloom.compiler.ir.terms import Term
from gradloom.compiler.loops.access import Window
from gradloom.compiler.loops.carry import CarryLowering
from gradloom.compiler.loops.clearing import clear_tile
from gradloom.compiler.loops.frame import Frame
from gradloom.compiler.loops.in_place import scratch_homes
from gradloom.compiler.loops.ir import Block, For, Kernel, Statement, guarded
from gradloom.compiler.loops.kernel_key import kernel_key
from gradloom.compiler.loops.memory import place
from gradloom.compiler.loops.nest import NestLowering, Setting, Values
from gradloom.compiler.loops.owners import Owners
from gradloom.compiler.loops.reduction import ReductionLowering
from gradloom.compiler.loops.streams import can_bypass_cache, later_rows, share_prefetches
from gradloom.compiler.schedule.axes import carried_var


class KernelLowering:
    def __init__(
        self, frame: Frame, finals: Collection[Tensor], changes: Mapping[Stage, Term]
    ) -> None:
        """No kernel reads the `finals`. A stage with `changes` need store only there."""
        self.frame, self.group, self.finals, self.changes = frame, frame.group, finals, changes
        self.uncached = {
            s for s in self.group.stages if s.tensor in finals and can_bypass_cache(frame, s)
        }
        self.streams = share_prefetches(frame, self.uncached)
        self.fetched = {stream.buffer for streams in self.streams.values() for stream in streams}
        self.owners = Owners.of(frame)

    def lower(self) -> Kernel:
        frame, group = self.frame, self.group
        homes = scratch_homes(frame)
        touched = ([*node.writes, *node.reads] for node in group.nodes)
        uses = [dict.fromkeys(homes[t] for t in ts if t in homes) for ts in touched]
        if self.owners:
            uses[group.nodes.index(self.owners.stage)][self.owners.own] = None
        scratch, size = place(uses)
        scratch |= {frame.views[t].buffer: scratch[home] for t, home in homes.items()}
        task = self.owners.task if self.owners else frame.task
        results = (stage.tensor.name for stage in group.stages if stage.tensor not in group.private)
        name = "_".join(list(dict.fromkeys(results))[:3])
        key = partial(kernel_key, frame, self.finals, self.changes)
        return Kernel(name, frame.arguments, scratch, size, task, self._body, frame.sizes, key)

    def _body(self) -> list[Statement]:
        return self.frame.around([s for node in self.group.nodes for s in self._member(node)])

    def _member(self, node: Stage | Scan) -> list[Statement]:
        if not (owners := self.owners):
            return self._node(node, {}, [])
        if node is owners.stage:
            return owners.lower()
        return guarded(non_negative(-owners.task), self._node(node, {}, []))

    def _node(
        self, node: Stage | Scan, clocks: dict[Tensor, Values], steps: Sequence[Var]
    ) -> list[Statement]:
        if isinstance(node, Stage):
            return self._stage(node, clocks.get(node.tensor, {}))
        if not steps and carried_var(node, self.frame.schedule.layouts):
            return self._node(node.steps[0], {}, [])
        step = fresh_var(f"{next(iter(node.clocks.values())).var.name}.step", node.length, steps)
        now = node.length - 1 - step if node.backwards else step
        inner = {t: clocks.get(t, {}) | {c.var: now - c.delay} for t, c in node.clocks.items()}
        body = [s for part in node.steps for s in self._node(part, inner, [*steps, step])]
        return [For(step, literal(0), index_of(node.length), body)]

    def _stage(self, stage: Stage, fixed: Values) -> list[Statement]:
        frame, nest = self.frame, self.group.nests[stage]
        windows, summed, counters = frame.windows_of(stage), frame.summed_tiles(stage), []
        for var, size in nest.blocks:
            tile = windows.get(var)
            count = maximum(ceil_div(tile.size if tile else var.extent, size), 1)
            counters.append(part := Var(f"{var.name}.part", count))
            windows[var] = tile.part(part + 0, size) if tile else Window(part * size, size)
            summed += counters[-1:] * (var in stage.over)
        accumulates = (stage.is_scatter and stage.reducer != "set") or bool(summed)
        changes = self.changes.get(stage, TRUE)
        is_uncached = stage in self.uncached and changes is TRUE
        setting = Setting(frame.views, windows, fixed, accumulates, is_uncached, changes)
        rows = [row for row in later_rows(frame, stage, setting) if row.buffer not in self.fetched]
        setting = replace(setting, streams=self.streams.get(stage, ()), rows=rows)
        kind = NestLowering
        if any(loop.is_reduction for loop in nest.loops) and not stage.is_scatter:
            kind = ReductionLowering if stage.over else CarryLowering
        body = kind(stage, nest, setting).lower()
        if accumulates and not stage.is_patch:
            is_first_tile = all_of(non_negative(-var) for var in summed)
            body[:0] = guarded(is_first_tile, clear_tile(frame, stage, fixed, windows))
        for counter in reversed(counters):
            body = [For(counter, literal(0), index_of(counter.extent), body)]
        statements: list[Statement] = [Block(f"{stage.tensor.name}: {nest}", stage.span, body)]
        is_due = all_of(in_range(now, var.extent) for var, now in fixed.items())
        return guarded(all_of([is_due, frame.has_terms(stage)]), statements)
