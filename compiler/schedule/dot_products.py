"""Has a sum of products of 8-bit integers take several in each step, as the parts of a word.

    y[i, j] = sum(a[i, k] * b[k, j] for k in 64)

    p[i, k] = word(a[i, 4 * k], a[i, 4 * k + 1], a[i, 4 * k + 2], a[i, 4 * k + 3])
    q[k, j] = word(b[4 * k, j], b[4 * k + 1, j], b[4 * k + 2, j], b[4 * k + 3, j])
    y[i, j] = sum(dot(p[i, k], q[k, j]) for k in 16)

That is a sum like any other, and is tiled and packed as such. A word holds four bytes where the CPU
multiplies those, and else two halves. No instruction is used where it could saturate.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from gradloom.compiler.ir.dtypes import I8, I16, I32, U8
from gradloom.compiler.ir.expr import (
    Apply,
    Load,
    Tensor,
    apply,
    const,
    convert,
    load,
    masked,
    narrow_operand,
)
from gradloom.compiler.ir.graph import Graph, Scan, Stage, axes_for, compute
from gradloom.compiler.ir.index import Index, Var, literal, most
from gradloom.compiler.ir.terms import Term, substitute
from gradloom.compiler.ir.words import DOTS, I7, SPREADS, PartType, is_i7
from gradloom.compiler.schedule.packing import packable_loads
from gradloom.compiler.schedule.panels import Words
from gradloom.compiler.target import Target

_SIGN_BITS = const(0x80808080, I32)
_OTHER_SIGN: dict[PartType, PartType] = {I8: U8, U8: I8}

# For a constant, the tensor that holds its words. For any other, None.
ConstantWords = Callable[[Tensor, Words], Tensor | None]


class _Operand(NamedTuple):
    word: Term
    part: PartType


def in_words(
    node: Stage | Scan, graph: Graph, target: Target, constant: ConstantWords
) -> list[Stage | Scan]:
    """The stages that take the place of a node."""
    if not isinstance(node, Stage) or not (reads := _factors(node)) or not target.dot_products:
        return [node]
    native = [{*parts} for parts, op in DOTS.items() if op in target.dot_products]
    parts = _parts(reads, native, graph)
    count = 2 if I16 in parts.values() else 4
    condition = node.filtered_body[0]
    usable = [v for v in node.over if v not in condition.variables and _groups(v, reads, count)]
    if not usable:
        return [node]
    var = max(usable, key=lambda var: (var.typical % count == 0, var.typical))
    step, copies = Var(var.name, -(-var.typical // count)), list[Stage]()
    over = [step if other is var else other for other in node.over]

    def operand(read: Load) -> _Operand:
        axis = next(k for k, s in enumerate(read.subscripts) if var in s.variables)
        first = [substitute(subscript, {var: step * count}) for subscript in read.subscripts]
        place = [s // count if k == axis else s for k, s in enumerate(first)]
        if words := constant(read.tensor, Words(axis, count)):
            word = convert(load(words, place), I32)
            word = word if count == 4 else apply(SPREADS[read.dtype], word)
        elif read in packable_loads(node):
            copies.append(_copy(read.tensor, axis, count, node))
            word = load(copies[-1].tensor, place)
        else:
            word = _word(read.tensor, first, axis, count)
        return _Operand(word, parts[read])

    def summed(tensor: Tensor, axes: Sequence[Var], a: _Operand, b: _Operand) -> Stage:
        a, b = (a, b) if (a.part, b.part) in DOTS else (b, a)
        body = masked(condition, apply(DOTS[a.part, b.part], a.word, b.word))
        return compute(tensor, axes, body, "add", over, node.span)

    small, large = map(operand, sorted(reads, key=lambda read: read.tensor.size))
    if {small.part, large.part} in native:
        return [*copies, replace(summed(node.tensor, node.axes, small, large), needed=node.needed)]
    # With its sign bit flipped and read in the other type, a byte gains what that bit alone is.
    flipped = _Operand(apply("bit_xor", large.word, _SIGN_BITS), _OTHER_SIGN[large.part])
    axes = [v for v in node.axes if v in small.word.variables | condition.variables]
    excess = Tensor(f"{node.tensor.name}.excess", tuple(v.extent for v in axes), I32)
    total = replace(node.tensor, name=f"{node.tensor.name}.flipped")
    exact = apply("sub", load(total, node.axes), load(excess, axes))
    return [
        *copies,
        summed(excess, axes, small, flipped._replace(word=_SIGN_BITS)),
        summed(total, node.axes, small, flipped),
        compute(node.tensor, node.axes, exact, span=node.span),
    ]


def _factors(stage: Stage) -> list[Load]:
    """The two of a sum of products of bytes, or none."""
    match stage.reducer, stage.filtered_body[1]:
        case "add", Apply("mul", sides) if not stage.is_scatter:
            reads = [r for r in map(narrow_operand, sides) if isinstance(r, Load)]
            if len(reads) == 2 and all(read.dtype in SPREADS for read in reads):
                return reads
    return []


def _parts(
    reads: Sequence[Load], native: Sequence[set[PartType]], graph: Graph
) -> dict[Load, PartType]:
    """The type in which each is multiplied."""
    if any(I8 in kind for kind in native):
        return {read: read.dtype for read in reads}
    for a, b in (reads, reads[::-1]) if {U8, I7} in native else ():
        if a.dtype is U8 and b.tensor in graph.constants and is_i7(graph.constants[b.tensor]):
            return {a: U8, b: I7}
    return dict.fromkeys(reads, I16)


def _groups(var: Var, reads: Sequence[Load], count: int) -> bool:
    """Whether its steps run along one axis of each operand, in whole words."""
    for read in reads:
        along = [(s, n) for s, n in zip(read.subscripts, read.tensor.shape) if var in s.variables]
        if len(along) != 1 or var.varies or var.typical <= count:
            return False
        ((subscript, extent),) = along
        start = subscript - var
        if var in start.variables or start % count is not literal(0) or not isinstance(extent, int):
            return False
        # A last word that is not full must end outside the tensor, where zeros are read.
        if var.typical % count and (subscript is not var or extent != var.extent):
            return False
    return True


def _word(tensor: Tensor, first: Sequence[Index], axis: int, count: int) -> Term:
    places = ([s + part * (k == axis) for k, s in enumerate(first)] for part in range(count))
    return apply("word", *(convert(load(tensor, place), I32) for place in places))


def _copy(tensor: Tensor, axis: int, count: int, reader: Stage) -> Stage:
    shape = tuple(-(-most(n) // count) if k == axis else n for k, n in enumerate(tensor.shape))
    axes = axes_for(shape)
    first = [var * count if k == axis else var for k, var in enumerate(axes)]
    words = Tensor(f"{tensor.name}.words", shape, I32)
    return compute(words, axes, _word(tensor, first, axis, count), span=reader.span)
