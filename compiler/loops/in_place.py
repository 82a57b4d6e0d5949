"""Finds results that can be written over an operand that nothing needs afterwards.

That saves the memory, and the fetch of each cache line that a fresh result would cost.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.graph import Stage
from gradloom.compiler.ir.index import weighted
from gradloom.compiler.ir.join import Part
from gradloom.compiler.ir.shapes import volume
from gradloom.compiler.loops.frame import Frame
from gradloom.compiler.schedule.group import Group
from gradloom.compiler.schedule.layout import Layouts


def overwritable(group: Group, layouts: Layouts) -> Iterator[tuple[Tensor, Tensor]]:
    """Pairs of a result and an operand, as far as the group itself is concerned."""
    for stage in group.nodes:
        result = stage.writes[0]
        if not isinstance(stage, Stage) or stage.reducer or result in group.private:
            continue
        if isinstance(result, Part):  # it has its place
            continue
        for operand in stage.reads:
            is_alike = volume(operand.shape) == volume(result.shape)
            is_alike &= operand.dtype.bytes == result.dtype.bytes
            is_free = operand not in group.writes and layouts.panels.keys().isdisjoint(
                [operand, result]
            )
            is_free &= not isinstance(operand, Part)
            if is_alike and is_free and _is_done_with(group, stage, operand, layouts):
                yield result, operand


def scratch_homes(frame: Frame) -> dict[Tensor, Tensor]:
    """For each private tensor, the buffer whose place it has: its own, or an operand's."""
    group, views = frame.group, frame.views
    homes = {s.tensor: views[s.tensor].buffer for s in group.stages if s.tensor in group.private}
    last_reader = {tensor: node for node in group.nodes for tensor in node.reads}
    for stage in group.nodes:
        if isinstance(stage, Stage) and not stage.reducer and stage.tensor in homes:
            done = (t for t in stage.reads if t in homes and last_reader[t] is stage)
            operand = next((t for t in done if _lies_alike(frame, stage, t)), stage.tensor)
            homes[stage.tensor] = homes[operand]
    return homes


def _lies_alike(frame: Frame, stage: Stage, operand: Tensor) -> bool:
    """Whether each element of its tile is read just where the stage writes."""
    own, other = frame.views[stage.tensor], frame.views[operand]
    places = {other.offset(read.subscripts) for read in stage.loads if read.tensor is operand}
    is_alike = (own.buffer.shape, own.buffer.dtype) == (other.buffer.shape, other.buffer.dtype)
    return is_alike and places == {own.offset(stage.subscripts)}


def _is_done_with(group: Group, writer: Stage, operand: Tensor, layouts: Layouts) -> bool:
    """Each element is read before the writer reaches it, and in the same tile.

    It goes by places in memory, as the two may have their axes split differently.
    """
    position, strides = group.stages.index(writer), layouts.strides(operand)
    written = weighted(writer.subscripts, layouts.strides(writer.tensor))
    is_same_form = (operand.shape, strides) == (writer.tensor.shape, layouts.strides(writer.tensor))
    for number, stage in enumerate(group.stages):
        for read in (read for read in stage.loads if read.tensor is operand):
            if stage is writer:
                is_safe = weighted(read.subscripts, strides) is written
            else:
                own = (
                    read.subscripts[writer.axes.index(a[writer])] is a[stage] for a in group.axes
                )
                is_safe = number < position and (is_same_form or not group.axes) and all(own)
                is_safe &= stage not in group.halos
            if not is_safe:
                return False
    return True
