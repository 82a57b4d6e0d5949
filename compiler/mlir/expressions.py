"""Prints the expressions of the loop IR, and its reads and writes of memory."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial, reduce

from gradloom.compiler.ir.dtypes import BOOL
from gradloom.compiler.ir.expr import (
    TRUE,
    Apply,
    Const,
    NonNegative,
    Tensor,
    as_index,
    masked,
    number_of,
)
from gradloom.compiler.ir.index import Division, Index, Opaque, Quotient, literal
from gradloom.compiler.ir.terms import Term, postorder
from gradloom.compiler.loops.ir import AcrossLanes, Column, Lane, Read, Register, lane_of
from gradloom.compiler.mlir.primitives import Primitives
from gradloom.compiler.mlir.writer import INDEX, Type, Value, Writer, element_of, stored_element


class Expressions:
    """The writer knows each loop variable and register. It also shares equal operations."""

    def __init__(self, writer: Writer, buffers: Mapping[Tensor, Value]) -> None:
        self.writer, self.buffers, self.primitives = writer, buffers, Primitives(writer)
        self._values: dict[Term, Value] = {}

    def begin_statement(self) -> None:
        """A term may read a register, so its value holds for one statement."""
        self._values = {}

    def value(self, term: Term) -> Value:
        """In the term's own element type, even if it is an index."""
        if (number := number_of(term)) is not None:
            return self.writer.constant(Type(element_of(term.dtype)), number)
        return self.writer.convert("arith.index_cast", self._get(term), element_of(term.dtype))

    def index(self, term: Term) -> Value:
        return self.writer.convert("arith.index_cast", self._get(term), INDEX.element)

    def _get(self, root: Term) -> Value:
        # Going through the arithmetic in order keeps the recursion shallow.
        arithmetic = postorder([root], lambda t: isinstance(t, Apply) and t not in self._values)
        for term in (*arithmetic, root):
            if term not in self._values:
                self._values[term] = self._compute(term)
        return self._values[root]

    def _compute(self, term: Term) -> Value:
        w = self.writer
        if term in w.known or isinstance(term, Register):
            return w.known[term]
        match term:
            case Const():
                return self.value(term)
            case Lane(_, extent, width):  # lanes past the last active one repeat it
                return w.constant(Type("index", width), *(min(k, extent - 1) for k in range(width)))
            case Division():
                return self._division(term)
            case Opaque(inner):
                return self.index(inner)
            case Index():
                return self._sum(term)
            case NonNegative(index):
                value = self.index(index)
                return w.compare("sge", value, w.constant(value.type, 0))
            case Read(buffer, offset, mask):
                return self.load(buffer, offset, mask)
            case Column(buffer, offset, _, position):
                return self.load(buffer, offset + position, TRUE)
            case AcrossLanes(reducer, vector):
                return self.primitives.across_lanes(reducer, self.value(vector))
            case Apply("cast", (operand,), dtype):
                return self.primitives.cast(self.value(operand), operand.dtype, dtype)
        assert isinstance(term, Apply)
        return self.primitives.apply(term.op, *map(self.value, term.children))

    def _sum(self, index: Index) -> Value:
        apply, number = self.primitives.apply, partial(self.writer.constant, INDEX)
        parts = [
            self.index(atom) if factor == 1 else apply("mul", self.index(atom), number(factor))
            for atom, factor in index.terms
        ]
        if index.offset or not parts:
            parts.append(number(index.offset))
        return reduce(partial(apply, "add"), sorted(parts, key=lambda part: part.type.lanes))

    def _division(self, atom: Division) -> Value:
        # Shifted to be non-negative, it divides without a correction for the sign.
        w, bias = self.writer, min(atom.dividend.low // atom.divisor, 0)
        dividend = self.index(atom.dividend - bias * atom.divisor)
        divisor = w.constant(dividend.type, atom.divisor)
        if not isinstance(atom, Quotient):
            return w.operate("arith.remui", dividend, divisor)
        quotient = w.operate("arith.divui", dividend, divisor)
        if bias:
            return w.operate("arith.addi", quotient, w.constant(quotient.type, bias))
        return quotient

    def load(self, buffer: Tensor, offset: Index, mask: Term) -> Value:
        w, memref, lane = self.writer, self.buffers[buffer], lane_of(offset) or lane_of(mask)
        if lane is None and mask is not TRUE:  # read the first element instead, and drop it
            value = self.load(buffer, as_index(masked(mask, offset)), TRUE)
            return w.select(self.value(mask), value, w.constant(value.type, 0))
        type = Type(stored_element(buffer.dtype), lane.width if lane else 1)
        if lane is None:
            operation = f"memref.load {self.place(buffer, offset)} : {memref.type}"
        elif _is_whole(offset, mask, lane):
            operation = f"vector.load {self.place(buffer, offset - lane)} : {memref.type}, {type}"
        else:
            operands, types = self._masked(buffer, offset, mask, lane)
            name = "maskedload" if offset.slope(lane) == 1 else "gather"
            zeros = w.constant(type, 0)
            operation = f"vector.{name} {operands}, {zeros} : {types}, {type} into {type}"
        value = w.let(type, operation, buffer.name)
        return w.compare("ne", value, w.constant(type, 0)) if buffer.dtype is BOOL else value

    def store(
        self, buffer: Tensor, offset: Index, mask: Term, value: Value, bypasses_cache: bool
    ) -> None:
        w, memref, lane = self.writer, self.buffers[buffer], lane_of(offset) or lane_of(mask)
        value = w.convert("arith.extui", value, stored_element(buffer.dtype))
        if lane is None:
            if value.type.lanes > 1:
                scalar = Type(value.type.element)
                value = w.pure(scalar, f"vector.extract {value}[0] : {scalar} from {value.type}")
            w.do(f"memref.store {value}, {self.place(buffer, offset)} : {memref.type}")
            return
        value = w.splat(value, lane.width)
        if _is_whole(offset, mask, lane):
            place = self.place(buffer, offset - lane) + " {nontemporal = true}" * bypasses_cache
            w.do(f"vector.store {value}, {place} : {memref.type}, {value.type}")
        else:
            operands, types = self._masked(buffer, offset, mask, lane)
            name = "maskedstore" if offset.slope(lane) == 1 else "scatter"
            w.do(f"vector.{name} {operands}, {value} : {types}, {value.type}")

    def place(self, buffer: Tensor, offset: Term) -> str:
        return f"{self.buffers[buffer]}[{self.index(offset)}]"

    def _masked(self, buffer: Tensor, offset: Index, mask: Term, lane: Lane) -> tuple[str, str]:
        """The operands that open a masked access, and their types."""
        w, memref = self.writer, self.buffers[buffer]
        active = w.constant(Type("i1", lane.width), *(k < lane.extent for k in range(lane.width)))
        if mask is not TRUE:
            active = self.primitives.apply("and", active, self.value(mask))
        if offset.slope(lane) == 1:
            return f"{self.place(buffer, offset - lane)}, {active}", f"{memref.type}, {active.type}"
        offsets = w.splat(self.index(offset), lane.width)
        operands = f"{self.place(buffer, literal(0))}[{offsets}], {active}"
        return operands, f"{memref.type}, {offsets.type}, {active.type}"


def _is_whole(offset: Index, mask: Term, lane: Lane) -> bool:
    return offset.slope(lane) == 1 and mask is TRUE and lane.extent == lane.width
