"""Keeps a gradient of zero at zero, inside a conditional whose side mixes positions.

    y = sum(log(x), 1) if c else 0

Where `c` is false, the sum gets a gradient of zero. The rule of `log` would divide that by an `x`
which may be zero too, and `c` cannot mask the result, as it is not about the positions of `x`.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from math import isfinite

from gradloom.compiler.ir.expr import (
    Apply,
    Load,
    Tensor,
    all_of,
    apply,
    const,
    negation,
    number_of,
    select,
)
from gradloom.compiler.ir.graph import Control, Operation, Stage
from gradloom.compiler.ir.terms import Term, rewrite
from gradloom.compiler.ir.traversal import dependents


def keeping_zeros(nodes: Sequence[Operation], incoming: Iterable[Tensor]) -> list[Operation]:
    """The nodes of a pullback, where a zero that stems from `incoming` wins over inf and NaN."""
    gradients = dependents(nodes, incoming)

    def kept(node: Operation) -> Operation:
        if isinstance(node, Stage):
            return replace(node, body=_keeping_zeros(node.body, gradients))
        if isinstance(node, Control):  # it comes from guarded nodes, and so has been seen to
            return node
        inputs = [inner for inner, outer in zip(node.body.inputs, node.reads) if outer in gradients]
        return replace(node, body=node.body.with_nodes(keeping_zeros(node.body.operations, inputs)))

    return [kept(node).guarded() for node in nodes]


def _keeping_zeros(body: Term, gradients: Container[Tensor]) -> Term:
    carriers: set[Term] = set()

    def visit(term: Term) -> Term:
        carried = [child for child in term.children if child in carriers]
        if isinstance(term, Apply) and carried and not any(map(_is_harmless, term.children)):
            factors = {"mul": carried, "div": term.children[:1]}.get(term.op, ())
            for factor in factors:
                term = _zero_with(factor, term) if factor in carriers else term
        if carried or (isinstance(term, Load) and term.tensor in gradients):
            carriers.add(term)
        return term

    return rewrite(body, visit, lambda term: term.dtype.is_float)


def _is_harmless(operand: Term) -> bool:
    return bool(number := number_of(operand)) and isfinite(number or 0)


def _zero_with(factor: Term, product: Term) -> Term:
    """Only a NaN is replaced: elsewhere, a second gradient needs the slope of the product."""
    zero = const(0, product.dtype)
    is_lost = all_of([apply("eq", factor, zero), negation(apply("eq", product, product))])
    return select(is_lost, zero, product)
