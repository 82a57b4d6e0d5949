"""Decides how a kernel's large tensors meet the caches: what is prefetched, and what bypasses."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from math import ceil, inf

from gradloom.compiler import prices
from gradloom.compiler.ir.cost import arithmetic_cost
from gradloom.compiler.ir.expr import Load, Tensor, loads_in
from gradloom.compiler.ir.graph import Stage
from gradloom.compiler.ir.index import Index, literal, most, size_of, typical
from gradloom.compiler.ir.terms import substitute
from gradloom.compiler.loops.access import Window
from gradloom.compiler.loops.frame import Frame
from gradloom.compiler.loops.nest import Setting
from gradloom.compiler.loops.prefetch import Stream

_BRIEF_STAGE = 0.15  # of the longest stage's time; too brief to prefetch in
_LEAST_LEADS = 8  # in a tile, since what its last rows fetch lies outside it


def can_bypass_cache(frame: Frame, stage: Stage) -> bool:
    """A large result that is written once, in whole cache lines, need not be fetched first."""
    tensor = stage.tensor
    lanes = next((loop for loop in frame.group.nests[stage].loops if loop.lanes > 1), None)
    # The hardware fetches ahead of a stage that writes in order, so that must be larger to gain.
    least = frame.schedule.target.streaming_bytes * (1 if _is_strided(frame, stage) else 2)
    if lanes is None or lanes.phases > 1 or tensor.bytes < least:
        return False
    if stage.is_scatter or frame.summed_tiles(stage) or stage in frame.schedule.partials:
        return False
    if any(var in stage.over for var, _ in frame.group.nests[stage].blocks):
        return False
    is_contiguous = frame.views[tensor].offset(stage.subscripts).slope(lanes.members[-1]) == 1
    runs = (count * tensor.dtype.bytes for count in (lanes.step, lanes.extent))
    return is_contiguous and all(size_of(run % prices.LINE) == 0 for run in runs)


def share_prefetches(frame: Frame, uncached: Collection[Stage]) -> dict[Stage, list[Stream]]:
    """The longer stages each prefetch a share of the next tile, by their length."""
    group = frame.group
    streams: dict[Tensor, Stream] = {}
    for stage in group.stages if frame.windows else ():
        if _is_strided(frame, stage) and not group.nests[stage].blocks:
            for stream in _streams_of(frame, stage, with_result=stage not in uncached):
                streams.setdefault(stream.buffer, stream)

    cycles = {node: group.nests[node].cycles for node in group.nodes if isinstance(node, Stage)}
    longer = {stage: n for stage, n in cycles.items() if n > _BRIEF_STAGE * max(cycles.values())}
    marks = [0, *(done / sum(longer.values()) for done in accumulate(longer.values()))]
    return {
        stage: [stream.part(begin, end) for stream in streams.values()]
        for stage, (begin, end) in zip(longer, pairwise(marks))
    }


def later_rows(frame: Frame, stage: Stage, setting: Setting) -> Iterator[Stream]:
    """What a later step will touch, where the steps jump from one piece of a row to the next.

    Each piece ends before the hardware's prefetcher has caught up with it.
    """
    loops = frame.group.nests[stage].loops
    windows = {v: setting.windows.get(v, Window(literal(0), v.typical)) for v in stage.variables}
    sizes = {var: min(typical(window.size), var.typical) for var, window in windows.items()}
    outer = (p for p in reversed(loops) if p.lanes == 1 and not p.is_reduction)
    rows = next((p for p in outer if sizes[p.members[0]] > p.step), None)
    if rows is None or stage.is_scatter or any(p.lanes > 1 for p in loops[: loops.index(rows)]):
        return
    inner = [var for loop in loops[loops.index(rows) + 1 :] for var in loop.members]
    accesses = [(r.tensor, r.subscripts) for r in stage.loads if not loads_in(*r.subscripts)]
    accesses += [(stage.tensor, stage.subscripts)] * setting.accumulates
    for tensor, subscripts in (access for access in accesses if _is_cold(frame, stage, access[0])):
        view, width = frame.views[tensor], tensor.dtype.bytes
        offset = view.offset(subscripts)
        along = [var for var in inner if var in offset.variables and sizes[var] > 1]
        if len(along) != 1 or offset.slope(along[0]) != 1:
            continue
        length, stride = sizes[along[0]], offset.slope(rows.members[0]) or 0
        ahead = rows.step * ceil(prices.IN_FLIGHT / (rows.step * max(length * width, prices.LINE)))
        is_far = stride > length and stride * width >= prices.FAR_ROWS
        is_used = sizes[rows.members[0]] >= _LEAST_LEADS * ahead
        if is_far and is_used and length * width <= 2 * prices.RAMP:
            start = substitute(offset, {var: windows[var].start for var in inner})
            yield Stream(view.buffer, start + ahead * stride, length, rows)


def _is_cold(frame: Frame, stage: Stage, tensor: Tensor) -> bool:
    """Whether the stage has to fetch it from beyond the second-level cache."""
    earlier = frame.group.stages[: frame.group.stages.index(stage)]
    is_met = any(tensor is other.tensor or tensor in other.reads for other in earlier)
    is_large = tensor.bytes > frame.schedule.target.l2_bytes
    return is_large and not is_met and tensor not in frame.group.private


def _is_strided(frame: Frame, stage: Stage) -> bool:
    """Whether its register tile covers several rows, which it then walks side by side."""
    return any(loop.unroll > 1 and loop.lanes == 1 for loop in frame.group.nests[stage].loops)


def _streams_of(frame: Frame, stage: Stage, with_result: bool) -> Iterator[Stream]:
    room = prices.prefetch_room(frame.schedule.target)
    accesses = [(r.tensor, r.subscripts) for r in stage.loads if not _only_waits(frame, stage, r)]
    for tensor, subscripts in accesses + [(stage.tensor, stage.subscripts)] * with_result:
        if tensor not in frame.group.private and tensor.bytes > room and not loads_in(*subscripts):
            stream = _next_tile(frame, stage, tensor, subscripts)
            if not stream or stream.length <= 0:
                continue
            lead = min(stream.length, _lead(frame, stage, tensor, subscripts))
            if lead * tensor.dtype.bytes <= room:
                yield replace(stream, start=stream.start + int(lead - stream.length))


def _only_waits(frame: Frame, stage: Stage, read: Load) -> bool:
    """Whether the kernel just sums long rows of it, which the hardware alone fetches faster."""
    if len(frame.group.stages) > 1 or len(stage.over) != 1 or arithmetic_cost(stage.body) > 1:
        return False
    (var,), offset = stage.over, frame.views[read.tensor].offset(read.subscripts)
    is_long = offset.slope(var) == 1 and var.typical * read.dtype.bytes >= prices.PAGE
    return is_long and stage.iterations <= read.tensor.size


def _lead(frame: Frame, stage: Stage, tensor: Tensor, subscripts: Sequence[Index]) -> float:
    """How many elements ahead to fetch within a large tile, which must be walked in order."""
    *_, stepping = frame.windows_of(stage)
    if len(frame.group.stages) > 1 or stepping in stage.over:
        return inf
    offset, loops = frame.views[tensor].offset(subscripts), frame.group.nests[stage].loops
    steps = (p.step * abs(offset.slope(p.members[-1]) or 0) for p in loops if p.step > 1)
    return max(frame.schedule.target.l2_bytes // 16 // tensor.dtype.bytes, 2 * max(steps))


def _next_tile(
    frame: Frame, stage: Stage, tensor: Tensor, subscripts: Sequence[Index]
) -> Stream | None:
    """What the next tile adds to an access, if that is one run of memory."""
    view, windows = frame.views[tensor], frame.windows_of(stage)
    *_, (stepping, window) = windows.items()
    size = most(window.size)
    if view.panel_axis is not None:
        if not isinstance(view.panel_size, int):
            return None
        step, width = subscripts[view.panel_axis].slope(stepping) or 0, most(view.buffer.shape[-1])
        first = (window.start + size) * step // width
        return Stream(view.buffer, first * view.panel_size, size * step // width * view.panel_size)
    start, points = view.shift, {var: w.start for var, w in windows.items() if w.size == 1}
    by_stride = sorted(zip(view.strides, subscripts), key=lambda pair: -typical(pair[0]))
    for stride, subscript in by_stride:
        if stepping in subscript.variables:
            now, then = (substitute(subscript, {stepping: literal(k)}).high for k in (0, size))
            start += (window.start * (then - now) // size + then) * stride
            length = (then - now) * stride
            return Stream(view.buffer, start, length) if isinstance(length, int) else None
        if not subscript.variables <= points.keys():
            return None
        start += substitute(subscript, points) * stride
    return None
