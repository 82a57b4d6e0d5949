"""Branches and loops. Each function among their attributes arrives as a `Body`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradloom._api import control
from gradloom._models.shapes import Tensor, constant_value, ops
from gradloom._models.tfjs.graph_functions import Body
from gradloom._models.tfjs.graph_table import DTYPES, OPS
from gradloom.dsl.diagnostics import Error


@OPS("If", "StatelessIf")
def branch(
    condition: Tensor,
    *arguments: Tensor,
    then_branch: Body,
    else_branch: Body,
    Tout: Sequence[Any] = (),
) -> Sequence[Tensor]:
    def results(side: Body) -> list[Tensor]:
        """In the file's types, so that the sides agree even if one reads weights in f64."""
        ys = side(*arguments)
        return [ops.cast(y, DTYPES[t]) for y, t in zip(ys, Tout, strict=True)] if Tout else ys

    try:
        holds = bool(constant_value(condition).item())
    except Error:
        sides = lambda: results(then_branch), lambda: results(else_branch)
        return list(control.cond(_truth(condition), *sides))
    return (then_branch if holds else else_branch)(*arguments)


@OPS("While", "StatelessWhile")
def loop(*firsts: Tensor, cond: Body, body: Body) -> Sequence[Tensor]:
    """All that a body uses is among its carries. Those that it hands on may decide its shapes."""
    changing = [k for k in range(len(firsts)) if not body.function.hands_on(k)]

    def state(carries: Sequence[Tensor]) -> list[Tensor]:
        return list((dict(enumerate(firsts)) | dict(zip(changing, carries))).values())

    def goes_on(carries: Sequence[Tensor]) -> Tensor:
        (holds,) = cond(*state(carries))
        return _truth(holds)

    def step(carries: Sequence[Tensor]) -> list[Tensor]:
        nexts = body(*state(carries))
        return [ops.cast(nexts[k], firsts[k].dtype) for k in changing]

    return state(control.while_loop(goes_on, step, [firsts[k] for k in changing]))


def _truth(x: Tensor) -> Tensor:
    return ops.cast(ops.reshape(x, []), "bool")
