"""The stages that send the gradient of one load back to the tensor that it read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial, reduce
from math import prod

from gradloom.compiler.ir.expr import Apply, Load, Tensor, apply, const, load
from gradloom.compiler.ir.graph import Stage, compute
from gradloom.compiler.ir.scatter import scatter
from gradloom.compiler.ir.terms import Term, rewrite

_MOST_FACTORS = 16


def contribution(
    result: Tensor, stage: Stage, read: Load, gradient: Term, times: Mapping[Tensor, int]
) -> list[Stage]:
    """The last stage defines `result`. In a recurrence it keeps the loops, and so the time axis."""
    gradient = _reusing_result(stage, gradient)
    used = [var for var in stage.variables if var in read.variables]
    unused = [var for var in stage.variables if var not in used]
    if stage.tensor in times or not unused or 2 * prod(var.extent for var in used) > result.size:
        time = times.get(read.tensor) if stage.tensor in times else None
        return _factored(
            scatter(result, read.subscripts, gradient, stage.variables, stage.span, time)
        )
    # As for `x[i, i]` or `x[0, i]`: most elements get nothing, and need not run the sum.
    summed = replace(result, shape=tuple(var.extent for var in used))
    return [
        *_factored(compute(summed, used, gradient, "add", unused, stage.span)),
        scatter(result, read.subscripts, load(summed, used), used, stage.span),
    ]


def _reusing_result(stage: Stage, value: Term) -> Term:
    """Reads the stage's result wherever a gradient would compute it again."""
    if not stage.is_elementwise or not isinstance(stage.body, Apply):
        return value
    result = load(stage.tensor, stage.axes)
    return rewrite(value, lambda term: result if term is stage.body else term)


def _factored(stage: Stage) -> list[Stage]:
    """Takes the signs, and the factors that a sum does not run over, out of it."""
    if stage.reducer != "add" or stage.is_scatter:
        return [stage]
    inner, outer, pending = [], [], [stage.body]
    while pending:
        term = pending.pop()
        if term.variables.isdisjoint(stage.over):
            outer.append(term)
        elif isinstance(term, Apply) and term.op in ("mul", "neg"):
            pending += reversed(term.children)
            outer += [const(-1, term.dtype)] if term.op == "neg" else []
        elif isinstance(term, Apply) and term.op == "add" and term.children[0] is term.children[1]:
            pending += [term.children[0], const(2, term.dtype)]
        else:
            inner.append(term)
        if len(inner) + len(outer) + len(pending) > _MOST_FACTORS:
            return [stage]
    if not inner or not outer:
        return [stage]
    multiply = partial(apply, "mul")
    summed = replace(stage, tensor=replace(stage.tensor), body=reduce(multiply, inner))
    scaled = reduce(multiply, outer, load(summed.tensor, stage.axes))
    return [summed, compute(stage.tensor, stage.axes, scaled, span=stage.span)]
