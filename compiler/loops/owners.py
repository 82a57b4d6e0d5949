"""Shares a scatter with narrow rows among tasks, each of which owns a range of the result's rows.

    y[ids[n]] += x[n]    ->    for each block of n:
                                   own = [n in the block, if ids[n] is in this task's range]
                                   for n in own: y[ids[n]] += x[n]

Each row gets its values in their order, so the bits are those of a single task. The list is made
without a branch, whose wrong guesses would keep the cache misses from overlapping.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import cast

from gradloom.compiler import prices
from gradloom.compiler.ir.cost import arithmetic_cost
from gradloom.compiler.ir.dtypes import I64
from gradloom.compiler.ir.expr import Tensor, apply, convert, in_range
from gradloom.compiler.ir.graph import Stage
from gradloom.compiler.ir.index import Index, Opaque, Var, index_of, literal, most, typical
from gradloom.compiler.ir.shapes import is_fixed, unflatten, volume
from gradloom.compiler.ir.sizes import ceil_div
from gradloom.compiler.ir.terms import Term, substitute
from gradloom.compiler.loops.access import Window, lower_loads
from gradloom.compiler.loops.clearing import clear_run
from gradloom.compiler.loops.frame import Frame
from gradloom.compiler.loops.ir import (
    Assign,
    Block,
    For,
    Register,
    Statement,
    Store,
    read,
)
from gradloom.compiler.loops.nest import NestLowering, Setting

_BLOCK = 1024  # values
_ROWS_TOGETHER = prices.LINE  # so no two owners share a cache line, however short the rows
_FEWEST_VALUES = 1 << 14  # for a patch, which has no zeros to write
# Every owner reads all positions. That pays only if they are cheap, and its range is out of L2.
_MOST_OWNERS, _DEAREST_POSITION, _SMALLEST_RANGE = 16, 12, 2


@dataclass(frozen=True)
class Owners:
    frame: Frame
    stage: Stage
    axis: int  # of the rows
    task: Var
    own: Tensor  # the list, in scratch

    @classmethod
    def of(cls, frame: Frame) -> Owners | None:
        """For a kernel that would have one task. Its other stages must be independent."""
        group, target = frame.group, frame.schedule.target
        scatters = [node for node in group.nodes if isinstance(node, Stage) and node.is_scatter]
        if len(scatters) != 1 or frame.windows:
            return None
        (stage,), order = scatters, frame.schedule.layouts.order(scatters[0].tensor)
        tensor, ranges = stage.tensor, stage.tensor.bytes // (_SMALLEST_RANGE * target.l2_bytes)
        is_apart = tensor not in group.reads and group.writes.isdisjoint(stage.reads)
        count = int(min(target.cores, _MOST_OWNERS, ranges))
        if count < 2 or not is_apart or not is_fixed(tensor.shape) or stage.ranges:
            return None
        axis = next((axis for axis in order if tensor.shape[axis] != 1), order[0])
        owners = cls(frame, stage, axis, Var("task", count), Tensor("own", (_BLOCK,), I64))
        return owners if owners._can_list() else None

    def _can_list(self) -> bool:
        row, listed = self.stage.subscripts[self.axis], self._listed
        loops = [{*loop.members} for loop in self.frame.group.nests[self.stage].loops]
        return (
            row.is_opaque
            and row.variables == {*listed} != set()
            and all(loop <= row.variables or loop.isdisjoint(listed) for loop in loops)
            and arithmetic_cost(row) <= _DEAREST_POSITION
            and (not self.stage.is_patch or prod(v.typical for v in listed) >= _FEWEST_VALUES)
        )

    @property
    def _listed(self) -> Sequence[Var]:
        """The variables that choose the row."""
        return [var for var in self.stage.over if var in self.stage.subscripts[self.axis].variables]

    @property
    def _rows(self) -> int:
        """Of each owner."""
        rows = typical(self.stage.tensor.shape[self.axis])
        return -(-rows // (self.task.typical * _ROWS_TOGETHER)) * _ROWS_TOGETHER

    def lower(self) -> list[Statement]:
        stage, views, nest = self.stage, self.frame.views, self.frame.group.nests[self.stage]
        values = volume(var.extent for var in self._listed)
        block, step = Var("own.block", ceil_div(values, _BLOCK)), Var("own.step", _BLOCK)
        position, count = block * _BLOCK + step, Register("own.count", I64, 1)

        row = substitute(stage.subscripts[self.axis], self._at(position))
        row = cast(Index, lower_loads(row, views, None, (), ()))
        is_own = in_range(row - self.task * self._rows, self._rows)
        listing: list[Statement] = [
            Store(self.own, _below(count, _BLOCK), position),
            Assign(count, apply("add", count, convert(is_own, I64))),
        ]
        inner = tuple(loop for loop in nest.loops if loop.members[0] not in self._listed)
        listed = self._at(_below(read(self.own, step), most(values)))
        setting = Setting(views, {}, listed, accumulates=stage.reducer != "set")
        nest = replace(nest, loops=inner)
        stop = apply("min", values - block * _BLOCK, literal(_BLOCK))
        each_block: list[Statement] = [
            Assign(count, literal(0)),
            For(step, literal(0), stop, listing),
            For(step, literal(0), count, NestLowering(stage, nest, setting).lower()),
        ]
        body = [*self._clear(), For(block, literal(0), index_of(block.extent), each_block)]
        return [Block(f"{stage.tensor.name}: {nest}, by owners of rows", stage.span, body)]

    def _at(self, position: Index) -> dict[Var, Index]:
        return dict(zip(self._listed, unflatten(position, [var.extent for var in self._listed])))

    def _clear(self) -> list[Statement]:
        """The owner's rows are one run of memory."""
        tensor = self.stage.tensor
        run = self._rows * tensor.size // typical(tensor.shape[self.axis])
        own = Window(self.task * run, run)
        return [] if self.stage.is_patch else clear_run(self.frame, self.stage, own)


def _below(value: Term, stop: int) -> Index:
    """It lies in `range(stop)` by construction, so it needs no clamp, unlike data."""
    return Opaque._intern(value, 0, stop - 1)
