"""Operators, on run-time values and on compile-time ones."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gradloom.compiler.frontend.budget import check_length
from gradloom.compiler.frontend.values import (
    Array,
    Misuse,
    Pack,
    Value,
    arrays_in,
    as_array,
    describe,
    is_int,
    is_number,
)
from gradloom.compiler.ir.dtypes import BOOL, F32, F64, I32, I64, DType, Number, widest
from gradloom.compiler.ir.expr import all_of, any_of, apply, const, convert, negation, select
from gradloom.compiler.ir.index import Index
from gradloom.compiler.ir.terms import Term

_PRIMITIVES = {"+": "add", "-": "sub", "*": "mul", "/": "div", "//": "floordiv", "%": "mod"}
_ON_FLOATS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
}
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "in": lambda item, items: item in items,
    "not in": lambda item, items: item not in items,
}


def broadcast(*shapes: Sequence[int]) -> tuple[int, ...]:
    if len(distinct := {tuple(shape) for shape in shapes if shape}) <= 1:
        return max(distinct, default=())
    rank = max(map(len, shapes))
    result = []
    for extents in zip(*([1] * (rank - len(shape)) + list(shape) for shape in shapes)):
        sizes = set(extents) - {1}
        if len(sizes) > 1:
            listed = " and ".join(str(list(shape)) for shape in shapes if shape)
            raise Misuse(f"the shapes {listed} do not broadcast")
        result.append(sizes.pop() if sizes else 1)
    return tuple(result)


def common_dtype(arrays: Sequence[Array], at_least: DType = BOOL) -> DType:
    """The type that operands meet in. `at_least` is I32 for arithmetic, F32 for division."""
    everything = widest(at_least, *(array.dtype for array in arrays))
    strong = [array.dtype for array in arrays if not array.is_weak]
    if not strong:
        return {I32: I64, F32: F64}.get(everything, everything)
    return widest(*strong, {I64: I32, F64: F32}.get(everything, everything))


def elementwise(build: Callable[..., Term], *values: Value, at_least: DType = BOOL) -> Array:
    arrays = [as_array(value) for value in values]
    dtype = common_dtype(arrays, at_least)
    return _combined(build(*(convert(array.term, dtype) for array in arrays)), arrays)


def primitive(op: str, *values: Value, at_least: DType = I32) -> Array:
    return elementwise(lambda *terms: apply(op, *terms), *values, at_least=at_least)


def _combined(term: Term, arrays: Sequence[Array]) -> Array:
    shape = broadcast(*(array.shape for array in arrays))
    result = Array(term, shape, all(array.is_weak for array in arrays))
    models = [array for array in arrays if array.shape == shape]
    return result.with_axes_of(max(models, key=lambda a: len(a.index_names), default=result))


def binary(symbol: str, left: Value, right: Value) -> Value:
    """Any arithmetic operator, but for those on tensors that the library defines."""
    if isinstance(left, Pack) or isinstance(right, Pack):
        return Pack(binary(symbol, a, b) for a, b in _paired(left, right))
    if isinstance(left, Array) or isinstance(right, Array):
        if symbol == "**" and is_number(right) and is_small_power(left, right):
            return _integer_power(left, right)
        if symbol in _PRIMITIVES:
            at_least = F32 if symbol == "/" else I32
            return primitive(_PRIMITIVES[symbol], left, right, at_least=at_least)
    elif is_number(left) and is_number(right) and symbol in _ON_FLOATS:
        return _on_numbers(symbol, left, right)
    elif isinstance(left, list) and symbol == "+" and isinstance(right, list):
        check_length(len(left) + len(right))
        return [*left, *right]
    elif symbol == "*":
        items, count = (left, right) if isinstance(left, list) else (right, left)
        if isinstance(items, list) and isinstance(count, int):
            check_length(len(items) * count)
            return items * count
    raise Misuse(f"`{symbol}` does not apply to {describe(left)} and {describe(right)}")


def _paired(left: Value, right: Value) -> list[tuple[Value, Value]]:
    length = next(len(side) for side in (left, right) if isinstance(side, Pack))
    lefts, rights = (side if isinstance(side, list) else [side] * length for side in (left, right))
    if len(lefts) != len(rights):
        raise Misuse(f"the two sides have {len(lefts)} and {len(rights)} entries")
    return list(zip(lefts, rights))


def _on_numbers(symbol: str, left: Number, right: Number) -> Number:
    is_fraction = symbol == "/" or (symbol == "**" and right < 0)
    if is_fraction or not isinstance(left, int) or not isinstance(right, int):
        with np.errstate(all="ignore"):
            return float(_ON_FLOATS[symbol](np.float64(left), np.float64(right)))
    if symbol in ("//", "%") and right == 0:
        return 0
    result = pow(left, right, 1 << 64) if symbol == "**" else _ON_FLOATS[symbol](left, right)
    return I64.convert(result)


def is_small_power(base: Value, exponent: Value) -> bool:
    """Whether `**` can be a few multiplications, which keep their gradient at zero."""
    if not isinstance(base, Array) or not (is_int(exponent) or isinstance(exponent, float)):
        return False
    return exponent in range(-2, 5) if base.dtype.is_float else is_int(exponent) and exponent >= 0


def _integer_power(base: Value, exponent: float) -> Array:
    def power(term: Term) -> Term:
        result = one = const(1, term.dtype)
        for bit in bin(abs(int(exponent)))[2:]:
            result = apply("mul", result, result)
            result = apply("mul", result, term) if bit == "1" else result
        return apply("div", one, result) if exponent < 0 else result

    return elementwise(power, base, at_least=I32)


def unary(symbol: str, value: Value) -> Value:
    if symbol == "not":
        return negated(value) if isinstance(value, Array) else not value
    if isinstance(value, Pack):
        return Pack(unary(symbol, item) for item in value)
    if isinstance(value, Array):
        return primitive("neg", value) if symbol == "-" else value
    if not is_number(value):
        raise Misuse(f"`{symbol}` does not apply to {describe(value)}")
    return _on_numbers("*", value, -1 if symbol == "-" else 1)


def compare(symbol: str, left: Value, right: Value) -> Array | bool:
    if symbol in ("is", "is not"):
        if not any(side is None or isinstance(side, bool) for side in (left, right)):
            raise Misuse(f"`{symbol}` compares with None, True or False", "Use `==` for values.")
        return (left is right) == (symbol == "is")
    if any(isinstance(side, list) and arrays_in(side) for side in (left, right)):
        hint = "Compare the entries, as in `all([a == b for a, b in zip(i, j)])`."
        raise Misuse(f"`{symbol}` does not apply to {describe(left)} and {describe(right)}", hint)
    if not isinstance(left, Array) and not isinstance(right, Array):
        try:
            return _COMPARISONS[symbol](left, right)
        except TypeError:
            sides = f"{describe(left)} and {describe(right)}"
            raise Misuse(f"`{symbol}` does not apply to {sides}") from None
    if symbol in ("in", "not in"):
        raise Misuse(f"`{symbol}` works at compile time only", "Write `0 <= i < n` for an index.")
    arrays = [as_array(left), as_array(right)]
    dtype = common_dtype(arrays, I32)
    if dtype is I32 and any(_exceeds_i32(array.term) for array in arrays):
        dtype = I64
    a, b = (convert(array.term, dtype) for array in arrays)
    a, b = (b, a) if symbol in (">", ">=") else (a, b)
    term = apply({"<": "lt", ">": "lt", "<=": "le", ">=": "le"}.get(symbol, "eq"), a, b)
    return _combined(negation(term) if symbol == "!=" else term, arrays)


def _exceeds_i32(term: Term) -> bool:
    if isinstance(term, Index):
        return term.low < I32.lowest or term.high > I32.highest
    return term.dtype is I64


def as_condition(value: Value) -> Array:
    array = as_array(value)
    if array.dtype is not BOOL:
        hint = "Compare it with something, as in `x != 0`."
        raise Misuse(f"a condition must be of type bool, got {describe(value)}", hint)
    return array


def _on_conditions(build: Callable[..., Term], *values: Value) -> Array:
    return elementwise(build, *map(as_condition, values))


def negated(condition: Value) -> Array:
    return _on_conditions(negation, condition)


def both(*conditions: Value) -> Array:
    return _on_conditions(lambda *terms: all_of(terms), *conditions)


def either(*conditions: Value) -> Array:
    return _on_conditions(lambda *terms: any_of(terms), *conditions)


def choose(condition: Value, then: Value, otherwise: Value) -> Array:
    test = as_condition(condition)
    chosen = elementwise(lambda a, b: select(test.term, a, b), then, otherwise)
    return replace(_combined(chosen.term, [chosen, test]), is_weak=chosen.is_weak)
