"""The position of a maximum or minimum, which is itself a reduction."""

from __future__ import annotations

from collections.abc import Sequence

from gradloom.compiler.ir.builder import GraphBuilder
from gradloom.compiler.ir.dtypes import I32, I64
from gradloom.compiler.ir.expr import all_of, any_of, apply, convert, load, negation, select
from gradloom.compiler.ir.graph import identity
from gradloom.compiler.ir.index import Var, most
from gradloom.compiler.ir.shapes import flatten, volume
from gradloom.compiler.ir.terms import Term
from gradloom.dsl.diagnostics import Span


def position_in(over: Sequence[Var]) -> Term:
    """Counts the steps of a reduction in row-major order, in 32 bits if they fit."""
    shape = [var.extent for var in over]
    return convert(flatten(over, shape), I32 if most(volume(shape)) < I32.highest else I64)


def first_extreme(
    builder: GraphBuilder,
    name: str,
    axes: Sequence[Var],
    over: Sequence[Var],
    condition: Term,
    value: Term,
    extreme: Term,
    span: Span | None = None,
) -> Term:
    """The first position at which `value` is its `extreme`, or the largest integer if none is.

    This relies on a value coming out the same wherever it is computed.
    """
    matches = apply("eq", value, extreme)
    if value.dtype.is_float:  # any NaN is the extreme, though it equals nothing
        matches = any_of([matches, negation(apply("eq", value, value))])
    position = position_in(over)
    body = select(all_of([condition, matches]), position, identity("min", position.dtype))
    return load(builder.compute(f"{name}.first", axes, body, "min", over, span), axes)
