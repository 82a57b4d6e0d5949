"""Moves vectors to and from memory: whole, masked, shuffled, or one lane at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from gradloom.compiler import prices
from gradloom.compiler.codegen.backend import Address, Memory, stored_element
from gradloom.compiler.codegen.builder import (
    I32,
    PTR,
    VOID,
    Builder,
    Type,
    Value,
    constant,
    constant_vector,
)
from gradloom.compiler.codegen.words import as_words
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.schedule.layout import WIDEST_SHUFFLE
from gradloom.compiler.target import Target

_ZEROS = "gradloom.zeros"
_WIDEST_LOAD = WIDEST_SHUFFLE * 16 * 8  # bytes: so many vectors of sixteen 8-byte lanes
_SHORT_ROW = 4  # lanes
_FLOATS = {"i32": "float", "i64": "double"}
_PREFETCH_FLAGS = [constant(I32, flag) for flag in (0, 3, 1)]  # to read, to keep, of data


class LlvmMemory(Memory):
    def __init__(self, builder: Builder, target: Target, buffers: Mapping[Tensor, Value]) -> None:
        self.builder, self.target, self.buffers = builder, target, buffers
        self.has_streamed = False

    def pointer(self, buffer: Tensor, offset: Value) -> Value:
        return self.builder.offset(self.buffers[buffer], stored_element(buffer.dtype), offset)

    def load(self, address: Address) -> Value:
        b, type, buffer = self.builder, address.type, address.buffer
        if address.is_whole:
            pointer = self._guarded(self._first(address), address.guard)
            return b.let(type, f"load {type}, {pointer}, align {buffer.dtype.bytes}", buffer.name)
        zero = constant(type, 0)
        if not any(address.active):
            return zero
        if (widened := self._as_contiguous(address)) is None:
            name = f"masked.gather.{type.suffix}.v{type.lanes}p0"
            mask = self._mask(address)
            if address.guard:
                mask = b.binary("and", mask, b.splat(address.guard, type.lanes))
            return b.intrinsic(name, type, self._pointers(address), mask, zero)
        wide, places = widened
        is_short = type.lanes <= _SHORT_ROW or buffer.dtype.is_narrow
        if wide.is_whole:
            value = self.load(wide)
        elif wide.is_prefix and (wide.is_looked_up or is_short):
            return self._load_by_ends(wide, places, type.lanes)
        else:
            name, zeros = f"masked.load.{wide.type.suffix}.p0", constant(wide.type, 0)
            pointer = self._guarded(wide.pointer, wide.guard)
            value = self._fenced(b.intrinsic(name, wide.type, pointer, self._mask(wide), zeros))
        return self._arrange(value, places, type.lanes, are_gaps_zero=wide.active == address.active)

    def load_columns(self, address: Address, width: int) -> list[Value]:
        """From one short load for each lane."""
        b, lanes, row = self.builder, address.type.lanes, Type(address.type.element, width)
        vectors = [constant(row, 0)] * lanes
        for lane, at in address.positions.items():
            pointer = b.offset(address.pointer, row.element, at)
            vectors[lane] = b.let(row, f"load {row}, {pointer}, align {address.buffer.dtype.bytes}")
        while (size := vectors[0].type.lanes) < lanes:
            vectors = [
                b.shuffle(x, range(2 * size), y) for x, y in zip(vectors[::2], vectors[1::2])
            ]
        # Each round of dealing out the even and the odd elements sorts by one more bit.
        for _ in range(width.bit_length() - 1):
            pairs = list(zip(vectors[::2], vectors[1::2]))
            vectors = [
                b.shuffle(x, range(odd, 2 * lanes, 2), y) for odd in (0, 1) for x, y in pairs
            ]
        return vectors

    def word_loader(self, first: Address, count: int) -> Callable[[], Value] | None:
        positions, lanes = first.positions, first.type.lanes
        starts = {at - count * lane for lane, at in positions.items()}
        if first.mask or first.varying or len(starts) != 1:
            return None
        active = tuple(is_on for is_on in first.active for _ in range(count))
        whole = first._replace(start=starts.pop(), pattern=(*range(count * lanes),), active=active)
        return lambda: as_words(self.builder, self.load(whole), first.buffer.dtype, count)

    def store(self, address: Address, value: Value, bypasses_cache: bool) -> None:
        b, lanes, size = self.builder, address.type.lanes, address.buffer.dtype.bytes
        if not any(address.active):
            return
        if bypasses_cache:  # a whole, aligned vector
            pointer = self._first(address)
            b.do(f"store {value}, {pointer}, align {lanes * size}, !nontemporal !{{i32 1}}")
            self.has_streamed = True
        elif address.is_whole:
            b.do(f"store {value}, {self._first(address)}, align {size}")
        elif (widened := self._as_contiguous(address)) is not None:
            wide, places = widened
            sources = {place: lane for lane, place in places.items()}
            self._store_contiguous(wide, self._arrange(value, sources, wide.type.lanes))
        else:
            name = f"masked.scatter.{value.type.suffix}.v{lanes}p0"
            b.intrinsic(name, VOID, value, self._pointers(address), self._mask(address))

    def prefetch(self, buffer: Tensor, offset: Value, lines: int) -> None:
        b, start = self.builder, self.pointer(buffer, offset)
        for line in range(lines):
            pointer = b.offset(start, "i8", line * prices.LINE)
            b.intrinsic("prefetch.p0", VOID, pointer, *_PREFETCH_FLAGS)

    def _first(self, address: Address) -> Value:
        steps = address.start + address.pattern[0]
        return self.builder.offset(address.pointer, stored_element(address.buffer.dtype), steps)

    def _guarded(self, pointer: Value, guard: Value | None) -> Value:
        """Where the guard fails, zeros are read instead: that needs no branch and no mask."""
        if guard is None:
            return pointer
        self.builder.declarations[_ZEROS] = (
            f"@{_ZEROS} = private constant [{_WIDEST_LOAD} x i8] zeroinitializer, align 64"
        )
        return self.builder.select(guard, pointer, Value(PTR, f"@{_ZEROS}"))

    def _fenced(self, loaded: Value) -> Value:
        """Keeps a masked load an instruction of its own, at no cost.

        With AVX-512, LLVM 22 folds one into arithmetic that has the same mask, and may then take
        it out again without the mask, which reads past the end of the buffer.
        """
        b, element = self.builder, loaded.type.element
        if not self.target.has_cheap_masks or element in ("i8", "i16"):
            return loaded
        # There is a fence for floats only.
        floats = loaded if loaded.type.is_float else b.convert("bitcast", loaded, _FLOATS[element])
        fenced = b.intrinsic(f"arithmetic.fence.{floats.type.suffix}", floats.type, floats)
        return fenced if floats is loaded else b.convert("bitcast", fenced, element)

    def _load_by_ends(self, address: Address, places: dict[int, int], lanes: int) -> Value:
        """A short row as two loads that overlap. A masked load that misses the cache is slow."""
        b, count = self.builder, sum(address.active)
        piece = Type(address.type.element, 1 << count.bit_length() - 1)
        start, back = self._guarded(address.pointer, address.guard), count - piece.lanes
        first, last = (
            b.let(piece, f"load {piece}, {pointer}, align {address.buffer.dtype.bytes}")
            for pointer in (start, b.offset(start, piece.element, back))
        )
        picks = [k if k < piece.lanes else k - back + piece.lanes for k in range(count)]
        return self._arrange(b.shuffle(first, picks, last), places, lanes, are_gaps_zero=False)

    def _as_contiguous(self, address: Address) -> tuple[Address, dict[int, int]] | None:
        """A contiguous access that covers the lanes, and the place of each lane in it."""
        positions, lanes = address.positions, address.type.lanes
        if address.varying is not None:
            return None
        if len(shifts := {at - lane for lane, at in positions.items()}) == 1:
            start, width = shifts.pop(), lanes
        else:
            start = min(positions.values())
            width = -(-(max(positions.values()) - start + 1) // lanes) * lanes
            is_ambiguous = address.mask and len(set(positions.values())) < len(positions)
            if width > WIDEST_SHUFFLE * lanes or is_ambiguous:
                return None
        places = {lane: at - start for lane, at in positions.items()}
        lanes_at = {place: lane for lane, place in places.items()}
        pointer = self.builder.offset(address.pointer, address.type.element, start)
        mask = address.mask and self._arrange(address.mask, lanes_at, width)
        active = tuple([place in lanes_at for place in range(width)])
        pattern = tuple(range(width))
        wide = address._replace(pointer=pointer, start=0, pattern=pattern, active=active, mask=mask)
        return wide, places

    def _arrange(
        self, vector: Value, sources: dict[int, int], width: int, are_gaps_zero: bool = True
    ) -> Value:
        """Lane `k` of the result is lane `sources[k]` of the vector, or zero."""
        is_in_place = width == vector.type.lanes and all(k == at for k, at in sources.items())
        if is_in_place and are_gaps_zero:
            return vector
        picks = [sources.get(lane, vector.type.lanes) for lane in range(width)]
        return self.builder.shuffle(vector, picks, constant(vector.type, 0))

    def _store_contiguous(self, address: Address, value: Value) -> None:
        b, align = self.builder, f"align {address.buffer.dtype.bytes}"
        lanes = list(address.positions)
        is_one_run = address.mask is None and lanes[-1] - lanes[0] + 1 == len(lanes)
        if is_one_run and len(lanes) == value.type.lanes:
            b.do(f"store {value}, {address.pointer}, {align}")
        elif is_one_run and (address.is_looked_up or not self.target.has_cheap_masks):
            start, stop = lanes[0], lanes[-1] + 1
            while start < stop:
                size = 1 << (stop - start).bit_length() - 1
                piece = (
                    b.shuffle(value, range(start, start + size))
                    if size > 1
                    else b.extract(value, start)
                )
                pointer = b.offset(address.pointer, value.type.element, start)
                b.do(f"store {piece}, {pointer}, {align}")
                start += size
        else:
            name = f"masked.store.{value.type.suffix}.p0"
            b.intrinsic(name, VOID, value, address.pointer, self._mask(address))

    def _mask(self, address: Address) -> Value:
        active = constant_vector("i1", address.active)
        if address.mask is None:
            return active
        return (
            address.mask
            if all(address.active)
            else self.builder.binary("and", address.mask, active)
        )

    def _pointers(self, address: Address) -> Value:
        offsets = address.varying
        if offsets is None:
            pattern = [address.start + at for at in address.pattern]
            offsets = constant_vector("i32" if max(map(abs, pattern)) < 1 << 31 else "i64", pattern)
        return self.builder.offset(address.pointer, address.type.element, offsets)
