"""Sizes that vary, as plain data, from which a call works out its shapes without the compiler."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import Any

from gradloom.dsl.diagnostics import Error

# An int, the name of a size, or `[operation, formula, formula]`.
Formula = Any

# A divisor below 1 counts as 1, and a quotient is rounded down.
OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": lambda a, b: a // max(b, 1),
    "%": lambda a, b: a % max(b, 1),
    "min": min,
}


@dataclass(frozen=True)
class Variable:
    """A size that each call gives. That axis of that input is `scale * size + offset` long.

    The two formulas use only the sizes that are listed before this one.
    """

    name: str
    min: int
    max: int
    input: int
    axis: int
    scale: Formula
    offset: Formula


def evaluate(formula: Formula, sizes: Mapping[str, int]) -> int:
    if isinstance(formula, int):
        return formula
    if isinstance(formula, str):
        return sizes[formula]
    operation, left, right = formula
    return OPERATIONS[operation](evaluate(left, sizes), evaluate(right, sizes))


def validate(formula: Any, names: Container[str]) -> None:
    """For what a file holds."""
    match formula:
        case int() if type(formula) is int and abs(formula) < 1 << 63:
            pass
        case str() if formula in names:
            pass
        case [str(operation), left, right] if operation in OPERATIONS:
            validate(left, names)
            validate(right, names)
        case _:
            raise Error(f"{formula!r:.60} is not a whole number, a known size or a formula")


def renamed(formula: Formula, names: Mapping[str, str]) -> Formula:
    if isinstance(formula, list):
        return [formula[0], renamed(formula[1], names), renamed(formula[2], names)]
    return names[formula] if isinstance(formula, str) else formula


def names_in(formula: Formula) -> set[str]:
    if isinstance(formula, list):
        return names_in(formula[1]) | names_in(formula[2])
    return {formula} if isinstance(formula, str) else set()


def sizes_text(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name} = {size}" for name, size in sizes.items())


def formula_text(formula: Formula, is_operand: bool = False) -> str:
    """As Python would have it."""
    match formula:
        case ["min", left, right]:
            return f"min({formula_text(left)}, {formula_text(right)})"
        case ["+", left, right]:
            text = f"{formula_text(left)} {_signed_text(right)}"
        case [operation, left, right]:
            text = f"{formula_text(left, True)} {operation} {formula_text(right, True)}"
        case _:
            return str(formula)
    return f"({text})" if is_operand else text


def _signed_text(term: Formula) -> str:
    match term:
        case int() if term < 0:
            return f"- {-term}"
        case ["*", -1, value]:
            return f"- {formula_text(value, True)}"
        case ["*", int(factor), value] if factor < 0:
            return f"- {formula_text(['*', -factor, value])}"
    return f"+ {formula_text(term)}"
