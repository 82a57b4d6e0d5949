"""How tensors lie in memory, and at what strides a stage reads them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gradloom.compiler import prices
from gradloom.compiler.ir.expr import Load, Tensor
from gradloom.compiler.ir.graph import Stage
from gradloom.compiler.ir.index import Index, Size, Var, at_typical_sizes, typical, weighted
from gradloom.compiler.ir.shapes import row_major_strides
from gradloom.compiler.schedule.panels import panel_shape, panel_width

# Lanes that span at most this many vectors are moved as whole vectors, and shuffled.
WIDEST_SHUFFLE = 4
# Lanes that lie further apart are read in blocks of such a width, if the neighbours are needed too.
BLOCK_WIDTHS = (16, 8, 4, 2)


class Layouts:
    """Row-major, except that an intermediate has the axes last that its stage has in lanes."""

    def __init__(self) -> None:
        self._orders: dict[Tensor, tuple[int, ...]] = {}
        self.panels: dict[Tensor, int] = {}  # the operands that lie in panels, with their axis
        self.in_strips: set[Tensor] = set()  # these are at hand in the cache, with padded rows
        self._buffers: dict[Tensor, Tensor] = {}

    def order(self, tensor: Tensor) -> tuple[int, ...]:
        """The axes from the outermost in memory to the innermost."""
        return self._orders.get(tensor) or tuple(range(len(tensor.shape)))

    def put_last(self, tensor: Tensor, axes: Sequence[int]) -> None:
        self._orders[tensor] = (*(a for a in range(len(tensor.shape)) if a not in axes), *axes)

    def put_in_panels(self, tensor: Tensor, axis: int) -> None:
        self.put_last(tensor, [axis])
        self.panels[tensor] = axis

    def buffer(self, tensor: Tensor, shape: Sequence[Size] | None = None) -> Tensor:
        """The memory for a tensor, or a new one for a part of that shape."""
        if shape is None:
            if tensor in self.panels and tensor not in self._buffers:
                self._buffers[tensor] = self.buffer(tensor, tensor.shape)
            return self._buffers.get(tensor, tensor)
        if tensor in self.panels:
            shape = panel_shape(shape, self.panels[tensor], tensor.dtype.bytes)
        return replace(tensor, shape=tuple(shape))

    def strides(self, tensor: Tensor, shape: Sequence[Size] | None = None) -> list[Size]:
        """`shape` is that of the part that is stored, if it is not the whole, or is one panel."""
        order, shape = self.order(tensor), list(shape or tensor.stored_shape)
        if tensor in self.panels:
            shape[self.panels[tensor]] = panel_width(tensor.dtype.bytes)
        by_axis = dict(zip(order, row_major_strides([shape[axis] for axis in order])))
        return [by_axis[axis] for axis in range(len(shape))]

    def offset(self, tensor: Tensor, subscripts: Sequence[Index]) -> Index:
        """At typical sizes, which is all that a price needs."""
        strides = self.strides(tensor, [*map(typical, tensor.stored_shape)])
        return weighted([*map(at_typical_sizes, subscripts)], strides)


def padded_row(length: Size, element_bytes: int) -> Size:
    """Rows that lie a large power of two apart would share a few cache sets."""
    conflicts = isinstance(length, int) and length and length * element_bytes % prices.FAR_ROWS == 0
    return length + prices.LINE // element_bytes if conflicts else length


def reduction_stride(read: Load, stage: Stage, layouts: Layouts) -> int:
    """The bytes between the nearest two elements that a reduction reads for one result."""
    offset = layouts.offset(read.tensor, read.subscripts)
    steps = (abs(offset.slope(var) or 1) for var in stage.over if var in read.variables)
    return min(steps, default=0) * read.dtype.bytes


def has_set_conflicts(read: Load, stage: Stage, layouts: Layouts) -> bool:
    """Whether a reduction walks down the columns of a tensor whose rows lie far apart."""
    is_large = read.tensor.bytes > prices.SMALL_TENSOR and read.tensor not in layouts.in_strips
    stride = reduction_stride(read, stage, layouts)
    return is_large and (stride >= prices.FAR_ROWS or stride == prices.CONFLICT_STRIDE)


def is_far_strided(offset: Index, lane: Var | None) -> bool:
    return lane is not None and abs(offset.slope(lane) or 0) > WIDEST_SHUFFLE
