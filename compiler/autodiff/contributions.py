"""The stages that send the gradient of one load back to the tensor that it read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from math import prod

from gradloom.compiler.ir.expr import Apply, Load, Tensor, apply, const, load
from gradloom.compiler.ir.graph import Stage, compute
from gradloom.compiler.ir.index import Var
from gradloom.compiler.ir.scatter import scatter
from gradloom.compiler.ir.terms import Term, rewrite

_MOST_FACTORS = 16
_MOST_GROWTH = 4  # of an intermediate sum, over the gradient that it leads to


def contribution(
    result: Tensor, stage: Stage, read: Load, gradient: Term, times: Mapping[Load, list[int]] | None
) -> list[Stage]:
    """The last stage defines `result`. In a recurrence it keeps the loops, and so its `times`."""
    gradient, span = _reusing_result(stage, gradient), stage.span
    if times is not None:
        time = times.get(read, ())
        return _factored(scatter(result, read.subscripts, gradient, stage.variables, span, time))
    first, gradient, variables = _summed_along_axes_first(result, stage, read, gradient)
    used = [var for var in variables if var in read.variables]
    unused = [var for var in variables if var not in used]
    if not unused or 2 * prod(var.typical for var in used) > result.size:
        return first + _factored(scatter(result, read.subscripts, gradient, variables, span))
    # As for `x[i, i]` or `x[0, i]`: most elements get nothing, and need not run the sum.
    summed = replace(result, shape=tuple(var.extent for var in used))
    return [
        *first,
        *_factored(compute(summed, used, gradient, "add", unused, span)),
        scatter(result, read.subscripts, load(summed, used), used, span),
    ]


def _summed_along_axes_first(
    result: Tensor, stage: Stage, read: Load, gradient: Term
) -> tuple[list[Stage], Term, Sequence[Var]]:
    """In `y[c] = sum(x[i, j, c] * a[i] * b[j] for i, j)`, both `a` and `b` need one sum over `c`.

    Returns that stage, if it is small, and the gradient and the loops that are left.
    """
    axes = [var for var in stage.axes if var not in read.variables and var.typical > 1]
    others = [var for var in stage.over if var not in read.variables]
    left = [var for var in stage.variables if var not in axes]
    if axes and others and prod(var.typical for var in left) <= _MOST_GROWTH * result.size:
        inner, outer = _factors(gradient, axes)
        if inner and any(not factor.variables.isdisjoint(others) for factor in outer):
            summed = replace(result, shape=tuple(var.extent for var in left))
            first = compute(summed, left, _product(inner), "add", axes, stage.span)
            return [first], _product([load(summed, left), *outer]), left
    return [], gradient, stage.variables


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
    inner, outer = _factors(stage.body, stage.over)
    if not inner or not outer:
        return [stage]
    summed = replace(stage, tensor=replace(stage.tensor), body=_product(inner))
    scaled = _product([load(summed.tensor, stage.axes), *outer])
    return [summed, compute(stage.tensor, stage.axes, scaled, span=stage.span)]


def _factors(product: Term, over: Sequence[Var]) -> tuple[list[Term], list[Term]]:
    """Those that depend on some variables, and those that do not."""
    inner, outer, pending = [], [], [product]
    while pending:
        term = pending.pop()
        if term.variables.isdisjoint(over):
            outer.append(term)
        elif isinstance(term, Apply) and term.op in ("mul", "neg"):
            pending += reversed(term.children)
            outer += [const(-1, term.dtype)] if term.op == "neg" else []
        elif isinstance(term, Apply) and term.op == "add" and term.children[0] is term.children[1]:
            pending += [term.children[0], const(2, term.dtype)]
        else:
            inner.append(term)
        if len(inner) + len(outer) + len(pending) > _MOST_FACTORS:
            return [product], []
    return inner, outer


def _product(factors: Sequence[Term]) -> Term:
    return reduce(partial(apply, "mul"), factors)
