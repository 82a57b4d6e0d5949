"""Lowers a schedule to a program: one kernel for each group, and a plan of the memory."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from math import ceil, gcd

from gradloom.compiler.ir.expr import Tensor, all_of, apply, in_range, non_negative
from gradloom.compiler.ir.graph import Scan, Stage, fresh_var, identity
from gradloom.compiler.ir.index import Index, Var, flatten, literal, unflatten, weighted
from gradloom.compiler.loops.access import View, Window
from gradloom.compiler.loops.ir import (
    ALIGNMENT,
    Block,
    For,
    Kernel,
    Launch,
    Program,
    Statement,
    guarded,
)
from gradloom.compiler.loops.memory import place
from gradloom.compiler.loops.nest import Destination, NestLowering, Values
from gradloom.compiler.loops.prefetch import Stream, next_tile
from gradloom.compiler.schedule.axes import extent_of
from gradloom.compiler.schedule.fusion import Group
from gradloom.compiler.schedule.nest import Loop, Nest
from gradloom.compiler.schedule.schedule import Schedule


def lower_schedule(schedule: Schedule) -> Program:
    graph = schedule.graph
    finals = set(graph.outputs).difference(*(group.reads for group in schedule.groups))
    launches = [_KernelLowering(schedule, group, finals).launch() for group in schedule.groups]
    arguments = (*graph.inputs, *graph.constants, *graph.outputs)
    given = set(arguments)
    steps = [[t for t in launch.arguments if t not in given] for launch in launches]
    steps.append(list(dict.fromkeys(check.tensor for check in graph.checks)))
    # The workspace opens with the value that made a check fail.
    arena, arena_bytes = place(steps, start=ALIGNMENT)
    return Program(arguments, arena, arena_bytes, tuple(launches), graph.checks)


class _KernelLowering:
    def __init__(self, schedule: Schedule, group: Group, finals: Collection[Tensor]) -> None:
        self.schedule, self.group = schedule, group
        tiling = group.tiling
        self.task = Var("task", tiling.tasks)
        self.chunks = unflatten(self.task + 0, tiling.chunks)
        self.tile_vars = [Var(f"tile.{k}", run) for k, run in enumerate(tiling.runs)]
        self.windows: dict[int, Window] = {}
        for k, (axis, size) in enumerate(zip(group.axes, tiling.tiles)):
            if size < extent_of(axis):
                self.windows[k] = Window(
                    (self.chunks[k] * tiling.runs[k] + self.tile_vars[k]) * size, size
                )

        self.views: dict[Tensor, View] = {}
        for stage in group.stages:
            self.views[stage.tensor] = self._result_view(stage)
        for stage in group.stages:
            self.views |= {t: self._whole_view(t) for t in stage.reads if t not in self.views}
        self.uncached = {stage for stage in group.stages if self._bypasses_cache(stage, finals)}
        self.streams = self._share_streams()

    def _bypasses_cache(self, stage: Stage, finals: Collection[Tensor]) -> bool:
        """A large result that is written in whole cache lines need not be fetched first."""
        tensor, target = stage.tensor, self.schedule.target
        lanes = [loop for loop in self.group.nests[stage].loops if loop.lanes > 1]
        if tensor not in finals or not lanes or tensor.bytes < target.streaming_bytes:
            return False
        is_summed = any(var in stage.over for var in self._windows_of(stage))
        offset = self.views[tensor].offset(stage.subscripts)
        runs = lanes[0].step, lanes[0].extent
        are_whole_lines = all(run * tensor.dtype.bytes % ALIGNMENT == 0 for run in runs)
        return (
            are_whole_lines
            and offset.slope(lanes[0].members[-1]) == 1
            and not (is_summed or stage.is_scatter)
        )

    def _windows_of(self, stage: Stage) -> dict[Var, Window]:
        return {self.group.axes[k][stage]: window for k, window in self.windows.items()}

    def _share_streams(self) -> dict[Stage, list[Stream]]:
        """The longer stages each prefetch a share of the next tile, by their length."""
        group, l2_bytes = self.group, self.schedule.target.l2_bytes
        streams: dict[Tensor, Stream] = {}
        for stage in group.stages if self.windows else ():
            if all(loop.unroll == 1 or loop.lanes > 1 for loop in group.nests[stage].loops):
                continue  # it walks memory in order
            stepping = group.axes[max(self.windows)][stage]
            accesses = [(read.tensor, read.subscripts) for read in stage.loads]
            accesses += [] if stage in self.uncached else [(stage.tensor, stage.subscripts)]
            for tensor, subscripts in accesses:
                if (
                    tensor not in group.private
                    and tensor not in streams
                    and tensor.bytes > l2_bytes // 4
                ):
                    stream = next_tile(
                        subscripts, self.views[tensor], self._windows_of(stage), stepping
                    )
                    if stream and stream.length * tensor.dtype.bytes <= l2_bytes // 4:
                        streams[tensor] = stream

        cycles = {node: group.nests[node].cycles for node in group.nodes if isinstance(node, Stage)}
        longer = {stage: n for stage, n in cycles.items() if n > 0.15 * max(cycles.values())}
        marks = [0, *(done / sum(longer.values()) for done in accumulate(longer.values()))]
        return {
            stage: [stream.part(begin, end) for stream in streams.values()]
            for stage, (begin, end) in zip(longer, pairwise(marks))
        }

    def launch(self) -> Launch:
        group = self.group
        body = [statement for node in group.nodes for statement in self._node(node, {}, [])]
        for k, var in reversed(list(enumerate(self.tile_vars))):
            if var.extent > 1:
                count = ceil(extent_of(group.axes[k]) / group.tiling.tiles[k])
                stop = apply("min", literal(var.extent), count - self.chunks[k] * var.extent)
                body = [For(var, literal(0), stop, body)]

        steps = [
            [
                self.views[t].buffer
                for t in dict.fromkeys([*node.writes, *node.reads])
                if t in group.private
            ]
            for node in group.nodes
        ]
        scratch, scratch_bytes = place(steps)
        parameters = tuple(
            view.buffer for view in self.views.values() if view.buffer not in scratch
        )
        results = [stage.tensor.name for stage in group.stages if stage.tensor not in group.private]
        name = "_".join(list(dict.fromkeys(results))[:3])
        return Launch(Kernel(name, parameters, scratch, scratch_bytes, self.task, body), parameters)

    def _whole_view(self, tensor: Tensor) -> View:
        return View(tensor, self.schedule.layouts.strides(tensor), literal(0))

    def _result_view(self, stage: Stage) -> View:
        tensor, axes = stage.tensor, self.group.axes
        if partial := self.schedule.partials.get(stage):
            reduced = [k for k, axis in enumerate(axes) if axis[stage] in stage.over]
            chunk = flatten(
                [self.chunks[k] for k in reduced], [self.group.tiling.chunks[k] for k in reduced]
            )
            return View(partial, self.schedule.layouts.strides(tensor), chunk * tensor.size)
        if tensor not in self.group.private:
            return self._whole_view(tensor)
        shape, starts = list(tensor.shape), [literal(0)] * len(tensor.shape)
        for k, window in self.windows.items():
            position = stage.subscripts.index(axes[k][stage])
            shape[position], starts[position] = window.size, window.start
        strides = self.schedule.layouts.strides(tensor, shape)
        return View(replace(tensor, shape=tuple(shape)), strides, -weighted(starts, strides))

    def _node(
        self, node: Stage | Scan, clocks: dict[Tensor, Values], steps: Sequence[Var]
    ) -> list[Statement]:
        if isinstance(node, Stage):
            return self._stage(node, clocks.get(node.tensor, {}))
        step = fresh_var(f"{next(iter(node.clocks.values())).var.name}.step", node.length, steps)
        now: Index = node.length - 1 - step if node.backwards else step
        inner = {t: clocks.get(t, {}) | {c.var: now - c.delay} for t, c in node.clocks.items()}
        body = [s for part in node.steps for s in self._node(part, inner, [*steps, step])]
        return [For(step, literal(0), literal(node.length), body)]

    def _stage(self, stage: Stage, fixed: Values) -> list[Statement]:
        windows = self._windows_of(stage)
        nest, view = self.group.nests[stage], self.views[stage.tensor]
        summed = [
            self.tile_vars[k] for k in self.windows if self.group.axes[k][stage] in stage.over
        ]
        accumulates = stage.is_scatter or any(var.extent > 1 for var in summed)

        statements: list[Statement] = []
        if accumulates:
            is_first_tile = all_of(non_negative(-var) for var in summed)
            statements += guarded(is_first_tile, self._clear(stage, nest, windows, fixed))
        lowering = NestLowering(
            stage,
            nest,
            self.views,
            Destination(view, accumulates, stage in self.uncached),
            windows,
            fixed,
        )
        statements.append(
            Block(_describe(stage, nest), stage.span, lowering.lower(self.streams.get(stage, ())))
        )
        return guarded(all_of(in_range(now, var.extent) for var, now in fixed.items()), statements)

    def _clear(
        self, stage: Stage, nest: Nest, windows: dict[Var, Window], fixed: Values
    ) -> list[Statement]:
        """Fills the tile of a result that is then added to."""
        tensor = stage.tensor
        axes = [
            subscript
            if isinstance(subscript, Var) and subscript in stage.axes
            else Var(f"at.{k}", n)
            for k, (subscript, n) in enumerate(zip(stage.subscripts, tensor.shape))
        ]
        ordered = [axes[axis] for axis in self.schedule.layouts.order(tensor)]
        loops = [Loop((var,), False) for var in ordered if var not in fixed and var.extent > 1]
        if loops:
            window = windows.get(loops[-1].members[0])
            lanes = self.schedule.target.vector_bytes // max(tensor.dtype.bytes, 4)
            loops[-1] = replace(loops[-1], lanes=gcd(lanes, window.size) if window else lanes)
        fill = Stage(tensor, tuple(axes), identity(str(stage.reducer), tensor.dtype))
        destination = Destination(self.views[tensor], accumulates=False)
        return NestLowering(fill, Nest(tuple(loops), 0), {}, destination, windows, fixed).lower()


def _describe(stage: Stage, nest: Nest) -> str:
    notes = []
    for loop in nest.loops:
        name = " * ".join(var.name for var in loop.members)
        notes += [f"{name} in {loop.lanes} lanes"] * (loop.lanes > 1)
        notes += [f"{name} unrolled by {loop.unroll}"] * (loop.unroll > 1)
    return f"{stage.tensor.name}: {', '.join(notes) or 'scalar'}"
