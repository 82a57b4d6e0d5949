"""Hands a mask on to the reductions whose terms it makes nothing of, as their filter.

    e[i, j] = exp((z[i, j] if j <= i else -inf) - top[i])
    y[i] = sum(e[i, j] * v[j] for j)      ->      y[i] = sum(e[i, j] * v[j] for j if j <= i)

Only a mask that can bound a loop is followed. Its zero wins over any factor, and its infinity over
any addend, so the terms that are dropped may have been NaN. No other value changes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf

from gradloom.compiler.ir.bounds import bounds_in
from gradloom.compiler.ir.dtypes import BOOL
from gradloom.compiler.ir.expr import (
    FALSE,
    TRUE,
    Apply,
    Load,
    Tensor,
    all_of,
    conjuncts,
    const,
    inside,
    negation,
    number_of,
    select,
)
from gradloom.compiler.ir.graph import Graph, Stage, identity
from gradloom.compiler.ir.terms import Term, postorder, rewrite, substitute

# For each of some tests, the constant that a term is wherever that test fails.
Masks = Mapping[Term, Term]


def filter_masked_terms(graph: Graph) -> Graph:
    masked: dict[Tensor, tuple[Stage, Masks]] = {}
    stored: dict[Tensor, Stage] = {}  # conditions, which are bounds only once they are inlined

    def inline(read: Load) -> Term:
        if read.tensor not in stored:
            return read
        is_inside = inside(read.subscripts, read.tensor.shape)
        return all_of([is_inside, stored[read.tensor].at(read.subscripts)])

    stages = []
    for stage in graph.stages:
        if not stored.keys().isdisjoint(stage.reads):
            stage = stage.with_loads(inline)
        if masks := _masks_of(stage.body, masked):
            if stage.reducer:
                nothing = identity(stage.reducer, stage.tensor.dtype)
                masks = {test: value for test, value in masks.items() if _is_same(value, nothing)}
                stage = _filtered(stage, [*masks], nothing)
            own = {test: value for test, value in masks.items() if test.variables <= {*stage.axes}}
            if own and not stage.is_scatter:
                masked[stage.tensor] = stage, own
        if stage.is_elementwise and _is_made_of_bounds(stage.body):
            stored[stage.tensor] = stage
        stages.append(stage)
    return graph.with_nodes(stages)


def _is_made_of_bounds(value: Term) -> bool:
    forms = (value, negation(value)) if value.dtype is BOOL else ()
    return any(0 < len(bounds_in(form)) == len(conjuncts(form)) for form in forms)


def _filtered(stage: Stage, tests: Sequence[Term], nothing: Term) -> Stage:
    condition, value = stage.filtered_body
    if set(tests) <= set(conjuncts(condition)):
        return stage
    known = dict.fromkeys(tests, TRUE) | dict.fromkeys(map(negation, tests), FALSE)
    value = rewrite(value, lambda term: known.get(term, term))
    return replace(stage, body=select(all_of([condition, *tests]), value, nothing))


def _masks_of(root: Term, masked: Mapping[Tensor, tuple[Stage, Masks]]) -> Masks:
    found: dict[Term, Masks] = {}
    for term in postorder([root]):
        masks: dict[Term, Term] = {}
        if isinstance(term, Load) and term.tensor in masked:
            masks = _as_read(term, *masked[term.tensor])
        elif isinstance(term, Apply):
            for test in _tests_of(term, found):
                operands = [_where_failing(test, child, found) for child in term.children]
                if (value := _constant(term, operands)) is not None:
                    masks[test] = value
        if masks:
            found[term] = masks
    return found.get(root, {})


def _as_read(read: Load, source: Stage, masks: Masks) -> dict[Term, Term]:
    values = dict(zip(source.axes, read.subscripts))
    is_inside = inside(read.subscripts, read.tensor.shape) is TRUE
    return {
        own: value
        for test, value in masks.items()
        if is_inside or number_of(value) == 0
        for own in bounds_in(substitute(test, values))
    }


def _tests_of(term: Apply, found: Mapping[Term, Masks]) -> dict[Term, None]:
    """Those whose failure decides some operand."""
    tests = [test for child in term.children for test in found.get(child, ())]
    for condition in (child for child in term.children if child.dtype is BOOL):
        tests += bounds_in(condition, negation(condition))
    return dict.fromkeys(tests)


def _where_failing(test: Term, term: Term, found: Mapping[Term, Masks]) -> Term:
    if term.dtype is BOOL and test in conjuncts(term):
        return FALSE
    if term.dtype is BOOL and test in conjuncts(negation(term)):
        return TRUE
    return found.get(term, {}).get(test, term)


def _constant(term: Apply, operands: Sequence[Term]) -> Term | None:
    """The value of a primitive at these operands, if those that are constants decide it."""
    numbers = [number_of(operand) for operand in operands]
    match term.op, *numbers:
        case ("mul", 0, _) | ("mul", _, 0) | ("div", 0, None):
            return const(0, term.dtype)
        case ("exp", number) if number == -inf:
            return const(0, term.dtype)
        case ("add" | "sub", number, None) | ("add", None, number) if number in (inf, -inf):
            return const(number, term.dtype)
        case ("sub", None, number) if number in (inf, -inf):
            return const(-number, term.dtype)
        case ("div", _, 0):  # a zero that won has lost its sign
            return None
    if not term.dtype.is_float and any(operand.dtype.is_float for operand in operands):
        return None  # it could tell a NaN from the constant
    value = term.rebuild(operands)
    return None if number_of(value) is None else value


def _is_same(a: Term, b: Term) -> bool:
    """Either zero adds nothing."""
    return number_of(a) == number_of(b)
