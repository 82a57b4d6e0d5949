"""Scalar expressions, and the constructors that keep them simplified.

Every expression is total. A load outside its tensor gives zero and no operation traps, so any pass
may move, copy or evaluate one early without a proof.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from math import gcd, prod
from typing import Any, cast

import numpy as np

from gradloom.compiler.ir.bits import BIT_FOLDS, SAME_WIDTH, bits_as_index, range_of_bits
from gradloom.compiler.ir.dtypes import BOOL, F32, I64, DType, Number
from gradloom.compiler.ir.index import (
    MOST_DIVISIONS,
    Index,
    Opaque,
    Quotient,
    Shape,
    Size,
    index_of,
    least,
    linear,
    literal,
    most,
    typical,
)
from gradloom.compiler.ir.sizes import at_most, divided, is_size, maximum, minimum
from gradloom.compiler.ir.terms import Term, postorder
from gradloom.dsl.lazy import lazy

# Built-in functions of floats, by their number of arguments. Their derivatives live in the library.
MATH_FUNCTIONS = {
    **dict.fromkeys(["sqrt", "floor", "ceil", "round", "exp", "expm1", "log", "log1p", "erf"], 1),
    **dict.fromkeys(["sin", "cos", "tan", "asin", "acos", "atan"], 1),
    **dict.fromkeys(["sinh", "cosh", "tanh", "asinh", "acosh", "atanh"], 1),
    **dict.fromkeys(["pow", "atan2", "fmod"], 2),
    "fma": 3,
}

# No tensor is this long, and sums of such subscripts cannot overflow.
_SUBSCRIPT_LIMIT = 1 << 47
# A larger shift could bring a value that was clamped to the limit, or has wrapped, back in range.
_LARGEST_SHIFT = 1 << 29


@dataclass(frozen=True, eq=False)
class Tensor:
    """A symbol. The graph says how it gets its value."""

    name: str
    shape: Shape
    dtype: DType

    @lazy
    def size(self) -> int:
        """To plan for: at typical sizes, as are its `bytes`."""
        return prod(map(typical, self.shape))

    @lazy
    def bytes(self) -> int:
        return self.size * self.dtype.bytes

    @lazy
    def capacity(self) -> int:
        """The most elements that it can have."""
        return prod(max(most(size), 0) for size in self.shape)

    @property
    def most_bytes(self) -> int:
        return self.capacity * self.dtype.bytes

    @property
    def stored_shape(self) -> Shape:
        """That which its strides follow from."""
        return self.shape


class Const(Term):
    """A constant of any type but i64, whose constants are indices."""

    __match_args__ = ("value", "dtype")
    value: Number


class Load(Term):
    __match_args__ = ("tensor", "subscripts")
    tensor: Tensor
    subscripts: tuple[Index, ...]

    def _derive(self) -> None:
        self.dtype, self.children = self.tensor.dtype, self.subscripts

    def rebuild(self, children: Sequence[Term]) -> Term:
        return load(self.tensor, cast(Sequence[Index], children))


class NonNegative(Term):
    """`index >= 0`, the one form that all comparisons of indices take."""

    __match_args__ = ("index",)
    index: Index
    dtype = BOOL

    def _derive(self) -> None:
        self.children = (self.index,)

    def rebuild(self, children: Sequence[Term]) -> Term:
        return non_negative(cast(Index, children[0]))


class Apply(Term):
    """A primitive. Its operands have one type, but for the condition of `select`."""

    __match_args__ = ("op", "children", "dtype")
    op: str

    @classmethod
    def of(cls, op: str, operands: Sequence[Term], dtype: DType) -> Apply:
        return cls._intern(op, tuple(operands), dtype)

    def rebuild(self, children: Sequence[Term]) -> Term:
        if self.op == "cast":
            return convert(children[0], self.dtype)
        return apply(self.op, *children)


class Lookup(Opaque):
    """A subscript that is computed like any other value."""

    def rebuild(self, children: Sequence[Term]) -> Term:
        return as_index(children[0])


def const(number: Number, dtype: DType) -> Term:
    is_unique = isinstance(number, int) or number != 0  # -0.0 equals 0.0
    return (_cached_const if is_unique else _const)(number, dtype)


def _const(number: Number, dtype: DType) -> Term:
    value = dtype.convert(number)
    if dtype is I64:
        return literal(int(value))
    return Const._intern(value, dtype, key=(repr(value), dtype))  # repr tells -0.0 from 0.0


_cached_const = lru_cache(maxsize=256, typed=True)(_const)
TRUE, FALSE = const(True, BOOL), const(False, BOOL)


def number_of(term: Term) -> Number | None:
    if isinstance(term, Index):
        return term.low if term.low == term.high else None
    return term.value if isinstance(term, Const) else None


def load(tensor: Tensor, subscripts: Iterable[Index]) -> Term:
    kept, is_outside = [], False
    for s, extent in zip(subscripts, tensor.shape, strict=True):
        kept.append(literal(s.low) if s.low == s.high else s)
        limit = most(extent)
        is_outside |= s.high < 0 or s.low >= limit or limit <= 0
    return const(0, tensor.dtype) if is_outside else Load._intern(tensor, tuple(kept))


def loads_in(*roots: Term) -> list[Load]:
    return [term for term in postorder(roots, may_load) if isinstance(term, Load)]


def may_load(term: Term) -> bool:
    """Most terms are parts of subscripts, which a search for loads can pass by."""
    return not isinstance(term, Index) or term.is_opaque


def non_negative(index: Index) -> Term:
    if index.low >= 0 or index.high < 0:
        return const(index.low >= 0, BOOL)
    if index.varies and ((holds := at_most(0, index)) or at_most(index, -1)):
        return const(holds, BOOL)
    unit = gcd(*(factor for _, factor in index.terms))
    index = linear([(atom, factor // unit) for atom, factor in index.terms], index.offset // unit)
    for atom, factor in index.terms:
        if isinstance(atom, Quotient) and abs(factor) == 1:
            rest = (index - atom * factor) * atom.divisor
            slack = 0 if factor == 1 else atom.divisor - 1
            return non_negative(atom.dividend * factor + rest + slack)
    return NonNegative._intern(index)


def in_range(index: Index, extent: Size) -> Term:
    if index.low >= 0 and index.high < least(extent):
        return TRUE
    return all_of([non_negative(index), non_negative(extent - 1 - index)])


def inside(subscripts: Sequence[Index], shape: Sequence[Size]) -> Term:
    return all_of(map(in_range, subscripts, shape))


def conjuncts(condition: Term) -> list[Term]:
    if isinstance(condition, Apply) and condition.op == "and":
        return list(condition.children)
    return [] if condition is TRUE else [condition]


def all_of(conditions: Iterable[Term]) -> Term:
    parts = {part: None for c in conditions if c is not TRUE for part in conjuncts(c)}
    if FALSE in parts:
        return FALSE
    return Apply.of("and", [*parts], BOOL) if len(parts) > 1 else next(iter(parts), TRUE)


def negation(condition: Term) -> Term:
    match condition:
        case Const(value):
            return const(not value, BOOL)
        case NonNegative(index):
            return non_negative(-1 - index)
        case Apply("not", (inner,)):
            return inner
    return Apply.of("not", [condition], BOOL)


def any_of(conditions: Iterable[Term]) -> Term:
    return negation(all_of(map(negation, conditions)))


def select(condition: Term, then: Term, otherwise: Term) -> Term:
    if isinstance(then, Apply) and then.op == "select" and then.children[2] is otherwise:
        condition, then = all_of([condition, then.children[0]]), then.children[1]
    if isinstance(read := narrow_operand(then) or then, Load) and otherwise is const(0, then.dtype):
        implied = conjuncts(inside(read.subscripts, read.tensor.shape))
        condition = all_of(part for part in conjuncts(condition) if part not in implied)
    if condition is TRUE or then is otherwise:
        return then
    if condition is FALSE:
        return otherwise
    if otherwise is FALSE:
        return all_of([condition, then])
    is_equality = isinstance(condition, Apply) and condition.op == "eq"
    if is_equality and then.dtype.is_integer and condition.children == (otherwise, then):
        return otherwise
    return Apply.of("select", [condition, then, otherwise], then.dtype)


def masked(condition: Term, value: Term) -> Term:
    return select(condition, value, const(0, value.dtype))


def narrow_operand(value: Term) -> Term | None:
    """What a value was widened from, if that is all it is."""
    if isinstance(value, Apply) and value.op == "cast" and value.children[0].dtype.is_narrow:
        return value.children[0]
    return None


def convert(value: Term, dtype: DType) -> Term:
    """A narrow value goes by way of its wide type, and so does a bool that becomes narrow."""
    if value.dtype is dtype:
        return value
    if (number := number_of(value)) is not None:
        if value.dtype is I64 and dtype is F32:  # by way of a Python float, it would round twice
            number = float(np.int64(number).astype(np.float32))
        return const(number, dtype)
    if value.dtype.is_narrow and dtype is not value.dtype.wide:
        return convert(convert(value, value.dtype.wide), dtype)
    if dtype.is_narrow and value.dtype is BOOL:
        return convert(convert(value, dtype.wide), dtype)
    if dtype.is_narrow and (narrow := narrow_operand(value)) and narrow.dtype is dtype:
        return narrow
    if isinstance(value, Apply) and value.op == "select":
        condition, then, otherwise = value.children
        if number_of(then) is not None and _is_choice_of_numbers(otherwise):
            return select(condition, convert(then, dtype), convert(otherwise, dtype))
    return Apply.of("cast", [value], dtype)


def _is_choice_of_numbers(value: Term, depth: int = 4) -> bool:
    if isinstance(value, Apply) and value.op == "select" and depth:
        return number_of(value.children[1]) is not None and _is_choice_of_numbers(
            value.children[2], depth - 1
        )
    return number_of(value) is not None


def bit_cast(value: Term) -> Term:
    """The same bits, as a float if it is an integer, and the other way round."""
    dtype = SAME_WIDTH[value.dtype]
    if (number := number_of(value)) is not None:
        result = value.dtype.numpy.type(number).view(dtype.numpy)
        if not np.isnan(result):  # a constant would not keep the bits of a NaN
            return const(result.item(), dtype)
    return Apply.of("bit_cast", [value], dtype)


def apply(op: str, *operands: Term) -> Term:
    if op in _CONSTRUCTORS:
        return _CONSTRUCTORS[op](*operands)
    if op in ("bit_and", "bit_or") and operands[0].dtype is BOOL:
        return all_of(operands) if op == "bit_and" else any_of(operands)
    dtype = BOOL if op in ("lt", "le", "eq") else operands[0].dtype
    if operands[0].dtype.is_narrow:
        return convert(apply(op, *(convert(x, x.dtype.wide) for x in operands)), dtype)
    numbers = [*map(number_of, operands)]
    if op in FOLDS and None not in numbers:
        with np.errstate(all="ignore"):
            return const(FOLDS[op](*map(operands[0].dtype.numpy.type, numbers)).item(), dtype)
    if operands[0].dtype is I64 and all(isinstance(operand, Index) for operand in operands):
        indices = cast(Sequence[Index], operands)
        result = _apply_to_indices(op, indices[0], indices[-1])
        if result is not None and _suits_the_algebra(result):
            return result
    match op, operands:  # bounds on an index stay with the algebra
        case "lt" | "le", (Index() as a, Apply("min", (Index(), Index()) as bounds)):
            return all_of(apply(op, a, bound) for bound in bounds)
        case "lt" | "le", (Apply("max", (Index(), Index()) as bounds), Index() as b):
            return all_of(apply(op, bound, b) for bound in bounds)
    if op in ("mul", "div") and numbers[1] == 1:
        return operands[0]
    if op == "mul" and numbers[0] == 1:
        return operands[1]
    return Apply.of(op, operands, dtype)


def total(terms: Iterable[Term]) -> Term:
    return reduce(lambda a, b: apply("add", a, b), terms)


_CONSTRUCTORS: dict[str, Callable[..., Term]] = {
    "and": lambda *parts: all_of(parts),
    "not": negation,
    "select": select,
    "bit_cast": bit_cast,
}

# The primitives that NumPy computes exactly as the machine code does.
FOLDS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "min": np.minimum,
    "max": np.maximum,
    "neg": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    **BIT_FOLDS,
}


def _apply_to_indices(op: str, a: Index, b: Index) -> Term | None:
    a_is_known, b_is_known = a.low == a.high, b.low == b.high
    match op:
        case "add":
            return a + b
        case "sub":
            return a - b
        case "neg":
            return -a
        case "mul" if a_is_known or b_is_known:
            return b * a.low if a_is_known else a * b.low
        case "mul" if is_size(a) or is_size(b):
            return a * b
        case "floordiv" if b_is_known and b.low:
            return a // b.low
        case "mod" if b_is_known and b.low:
            return a % b.low
        case "floordiv" | "mod" if b.varies and is_size(b) and at_most(1, b):
            return divided(a, b)[op == "mod"]
        case "min" | "max" if (a - b).high <= 0 or (a - b).low >= 0:
            return a if ((a - b).high <= 0) == (op == "min") else b
        case "min" | "max" if _is_varying_size(a) or _is_varying_size(b):
            return index_of(minimum(a, b) if op == "min" else maximum(a, b))
        case "lt":
            return non_negative(b - a - 1)
        case "le":
            return non_negative(b - a)
        case "eq":
            return all_of([non_negative(a - b), non_negative(b - a)])
    return bits_as_index(op, a, b) if op in BIT_FOLDS else None


def _is_varying_size(term: Term) -> bool:
    return isinstance(term, Index) and term.varies and is_size(term)


def _suits_the_algebra(term: Term) -> bool:
    """It is exact, where i64 wraps, and it is slow on deep nests of divisions."""
    if not isinstance(term, Index):
        return True
    return max(-term.low, term.high) < 1 << 62 and term.divisions <= MOST_DIVISIONS


def as_index(value: Term) -> Index:
    """An integer value as a subscript, with as much of it as possible left to the algebra."""
    match value:
        case Index():
            return value
        case Const(number):
            return literal(int(number))
        case Apply("cast", (inner,)) if inner.dtype.is_integer and _fits(inner, value.dtype):
            return as_index(inner)
        case Apply("add" | "sub" as op, (a, b)) if _is_shift(a) or _is_shift(b):
            return as_index(a) + as_index(b) * (1 if op == "add" else -1)
        case Apply("min", sides) if any(map(_is_varying_size, map(_uncast, sides))):
            return index_of(minimum(*map(as_index, sides)))
    low, high = _bounds(value)
    if low < -_SUBSCRIPT_LIMIT or high > _SUBSCRIPT_LIMIT:
        low, high = -_SUBSCRIPT_LIMIT, _SUBSCRIPT_LIMIT
        value = apply("min", apply("max", value, literal(low)), literal(high))
    return literal(low) if low == high else Lookup._intern(convert(value, I64), low, high)


def bounded(value: Term, stop: int, start: int = 0) -> Index:
    """An i64 that is known to lie in `range(start, stop)`, as a subscript that shows it."""
    return as_index(apply("min", apply("max", value, literal(start)), literal(stop - 1)))


def _uncast(value: Term) -> Term:
    return value.children[0] if isinstance(value, Apply) and value.op == "cast" else value


def _is_shift(value: Term) -> bool:
    value = _uncast(value)
    return isinstance(value, Index | Const) and max(map(abs, _bounds(value))) <= _LARGEST_SHIFT


def _fits(value: Term, dtype: DType) -> bool:
    low, high = _bounds(value)
    return dtype.lowest <= low and high <= dtype.highest


def _bounds(value: Term, depth: int = 6) -> tuple[int, int]:
    """A range that holds an integer value, from a look at its outermost operations."""
    lowest, highest = int(value.dtype.lowest), int(value.dtype.highest)
    if isinstance(value, Index):
        return value.low, value.high
    if isinstance(value, Const):
        return int(value.value), int(value.value)
    if not isinstance(value, Apply) or depth == 0 or value.children[-1].dtype.is_float:
        return lowest, highest
    ranges = [_bounds(child, depth - 1) for child in value.children[-2:]]
    (a_low, a_high), (b_low, b_high) = ranges[0], ranges[-1]
    low, high = {
        "cast": (a_low, a_high),
        "add": (a_low + b_low, a_high + b_high),
        "sub": (a_low - b_high, a_high - b_low),
        "neg": (-a_high, -a_low),
        "abs": (0, max(-a_low, a_high)),
        "mod": (min(b_low + 1, 0), max(b_high - 1, 0)),
        "min": (min(a_low, b_low), min(a_high, b_high)),
        "max": (max(a_low, b_low), max(a_high, b_high)),
        "select": (min(a_low, b_low), max(a_high, b_high)),
    }.get(value.op, (lowest, highest))
    if value.op in BIT_FOLDS:
        low, high = range_of_bits(value.op, ranges[0], ranges[1], 8 * value.dtype.bytes)
    elif value.op == "floordiv" and b_low > 0:
        low, high = min(a_low // b_low, a_low // b_high), max(a_high // b_low, a_high // b_high)
    return (low, high) if lowest <= low and high <= highest else (lowest, highest)
