"""Reads and writes memrefs. A pointer is an index into one."""

from __future__ import annotations

from collections.abc import Mapping

from gradloom.compiler import prices
from gradloom.compiler.codegen.backend import Address, Memory
from gradloom.compiler.codegen.builder import Value
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.mlir.writer import INDEX, MlirWriter, names, spelled, types


class MlirMemory(Memory):
    def __init__(self, writer: MlirWriter, buffers: Mapping[Tensor, Value]) -> None:
        self.writer, self.buffers = writer, buffers
        self.starts: Mapping[Tensor, Value] = {}  # of each part, whose memref is that of the whole

    def pointer(self, buffer: Tensor, offset: Value) -> Value:
        start = self.starts.get(buffer)
        return self.writer.binary("add", start, offset, "index") if start else offset

    def load(self, address: Address) -> Value:
        w, memref, type = self.writer, self.buffers[address.buffer], address.type
        if type.lanes == 1 and (guard := address.guard):  # read the first element, and drop it
            at = w.select(guard, self._moved(address.pointer, address.start), w.constant(INDEX, 0))
            value = self.load(address._replace(pointer=at, start=0, guard=None))
            return w.select(guard, value, w.constant(type, 0))
        if type.lanes == 1:
            operation = f"memref.load {self._place(address)} : {memref.type}"
        elif address.is_whole and not address.guard:
            operation = f"vector.load {self._place(address)} : {memref.type}, {spelled(type)}"
        else:
            operation = self._masked("maskedload", "gather", address, w.constant(type, 0))
            operation += f" into {spelled(type)}"
        return w.let(type, operation, address.buffer.name)

    def load_columns(self, address: Address, width: int) -> list[Value]:
        return [self.load(address._replace(start=address.start + k)) for k in range(width)]

    def word_loader(self, first: Address, count: int) -> None:
        return None

    def store(self, address: Address, value: Value, bypasses_cache: bool) -> None:
        w, memref = self.writer, self.buffers[address.buffer]
        if value.type.lanes == 1:
            w.do(f"memref.store {value.name}, {self._place(address)} : {memref.type}")
        elif address.is_whole:
            place = self._place(address) + " {nontemporal = true}" * bypasses_cache
            w.do(f"vector.store {value.name}, {place} : {types([memref, value])}")
        else:
            w.do(self._masked("maskedstore", "scatter", address, value))

    def prefetch(self, buffer: Tensor, offset: Value, lines: int) -> None:
        memref, offset = self.buffers[buffer], self.pointer(buffer, offset)
        for line in range(lines):
            at = self._moved(offset, line * prices.LINE // buffer.dtype.bytes)
            place = f"{memref.name}[{at.name}]"
            self.writer.do(f"memref.prefetch {place}, read, locality<3>, data : {memref.type}")

    def _moved(self, index: Value, steps: int) -> Value:
        w = self.writer
        return w.binary("add", index, w.constant(INDEX, steps), "index") if steps else index

    def _place(self, address: Address) -> str:
        at = self._moved(address.pointer, address.start)
        return f"{self.buffers[address.buffer].name}[{at.name}]"

    def _masked(self, contiguous: str, scattered: str, address: Address, value: Value) -> str:
        """One of two operations of the `vector` dialect."""
        w, memref, place = self.writer, self.buffers[address.buffer], self._place(address)
        mask = w.constant_vector("i1", address.active)
        for condition in filter(None, [address.mask, address.guard]):
            mask = w.binary("and", mask, w.splat(condition, mask.type.lanes))
        is_in_order = all(at == address.start + lane for lane, at in address.positions.items())
        if is_in_order and not address.varying:
            operands = f"{place}, {names([mask, value])}"
            return f"vector.{contiguous} {operands} : {types([memref, mask, value])}"
        offsets = address.varying or w.constant_vector(INDEX.element, address.pattern)
        operands = f"{place}[{offsets.name}], {names([mask, value])}"
        return f"vector.{scattered} {operands} : {types([memref, offsets, mask, value])}"
