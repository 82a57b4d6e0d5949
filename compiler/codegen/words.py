"""The primitives on words (`ir/words.py`): as a CPU's own instructions, or else part by part."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from gradloom.compiler.codegen.builder import Builder, Type, Value, Writer
from gradloom.compiler.ir.dtypes import I8, I16, U8, DType
from gradloom.compiler.ir.words import DOTS, I7, SPREADS, PartType
from gradloom.compiler.target import Target

_FACTORS = {op: parts for parts, op in DOTS.items()}
_SPREAD = {op: part for part, op in SPREADS.items()}
_X86_HALVES = {4: "x86.sse2.pmadd.wd", 8: "x86.avx2.pmadd.wd", 16: "x86.avx512.pmaddw.d.512"}
_X86_BYTES = {
    4: "x86.ssse3.pmadd.ub.sw.128",
    8: "x86.avx2.pmadd.ub.sw",
    16: "x86.avx512.pmaddubs.w.512",
}
_NEON_BYTES: dict[tuple[PartType, PartType], str] = {
    (I8, I8): "sdot",
    (U8, U8): "udot",
    (U8, I8): "usdot",
}


def by_parts(w: Writer, op: str, operands: Sequence[Value]) -> Value:
    """A third operand of a dot product is added to it."""

    def shifted(opcode: str, value: Value, count: int) -> Value:
        return w.binary(opcode, value, w.constant(value.type, count)) if count else value

    def parts(word: Value, part: PartType) -> list[Value]:
        dtype = part if isinstance(part, DType) else I8
        down, rest = "ashr" if dtype.lowest else "lshr", 32 - 8 * dtype.bytes
        starts = range(0, 32, 8 * dtype.bytes)
        return [shifted(down, shifted("shl", word, rest - start), rest) for start in starts]

    if op in _FACTORS:
        products = map(partial(w.binary, "mul"), *map(parts, operands, _FACTORS[op]))
        return reduce(partial(w.binary, "add"), [*products, *operands[2:]])
    given = parts(operands[0], _SPREAD[op])[:2] if op in _SPREAD else operands
    bits = 32 // len(given)
    low = (w.binary("and", x, w.constant(x.type, (1 << bits) - 1)) for x in given)
    return reduce(partial(w.binary, "or"), (shifted("shl", x, k * bits) for k, x in enumerate(low)))


def natively(b: Builder, target: Target, op: str, operands: Sequence[Value]) -> Value | None:
    type = operands[0].type
    if op in _SPREAD:
        pairs = _reinterpreted(b, b.convert("trunc", operands[0], "i16"), "i8")
        return as_words(b, pairs, _SPREAD[op], 2)
    if op not in target.dot_products or not 16 <= 4 * type.lanes <= target.vector_bytes:
        return None
    parts, total = _FACTORS[op], operands[2] if operands[2:] else b.constant(type, 0)
    factors = [_reinterpreted(b, word, "i16" if I16 in parts else "i8") for word in operands[:2]]
    if I7 in parts:  # which cannot make this saturate
        pairs = b.intrinsic(_X86_BYTES[type.lanes], Type("i16", 2 * type.lanes), *factors)
        factors = [pairs, b.constant(pairs.type, 1)]
    if I7 in parts or I16 in parts:
        name = _X86_HALVES[type.lanes] if target.is_x86 else "wasm.dot"
        return b.binary("add", total, b.intrinsic(name, type, *factors))
    if target.is_x86:
        return b.intrinsic(f"x86.avx512.vpdpbusd.{32 * type.lanes}", type, total, *factors)
    return b.intrinsic(f"aarch64.neon.{_NEON_BYTES[parts]}.v4i32.v16i8", type, total, *factors)


def as_words(b: Builder, parts: Value, dtype: DType, count: int) -> Value:
    """From a vector of bytes, each `count` of which make a word."""
    if count == 2:
        parts = b.convert("sext" if dtype.lowest else "zext", parts, "i16")
    return _reinterpreted(b, parts, "i32")


def _reinterpreted(b: Builder, value: Value, element: str) -> Value:
    bits = value.type.lanes * int(value.type.element[1:])
    type = Type(element, bits // int(element[1:]))
    return b.let(type, f"bitcast {value} to {type}")
