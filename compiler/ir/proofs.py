"""Proves facts about subscripts, such as their range, from the conditions that guard them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import cast

from gradloom.compiler.ir.expr import (
    FALSE,
    TRUE,
    Apply,
    Lookup,
    NonNegative,
    all_of,
    as_index,
    conjuncts,
    in_range,
    loads_in,
    negation,
    non_negative,
)
from gradloom.compiler.ir.index import Atom, Index, Quotient, Remainder, Size, index_of
from gradloom.compiler.ir.sizes import Minimum, is_size
from gradloom.compiler.ir.terms import Term, postorder, rewrite

# Elimination can square the number of facts at each step; past this the proof gives up.
_MOST_FACTS = 400
# A term that is reached in more ways than this keeps only the conditions that they all share.
_MOST_GUARDS = 8


def is_within(index: Index, extent: Size, guard: Term) -> bool:
    if in_range(index, extent) is TRUE:
        return True
    if all(
        is_impossible(all_of([guard, non_negative(out)])) for out in (-1 - index, index - extent)
    ):
        return True
    for atom, factor in index.terms:
        match atom:
            case Lookup(Apply("select", (condition, then, otherwise))):
                rest = index - atom * factor
                return all(
                    is_within(rest + as_index(value) * factor, extent, all_of([guard, taken]))
                    for taken, value in ((condition, then), (negation(condition), otherwise))
                )
    return False


def guards_of(target: Term, roots: Sequence[Term]) -> list[Term]:
    """A condition for each way in which the value of a term can reach one of the roots."""
    arriving = defaultdict(dict[Term, None], {root: {TRUE: None} for root in roots})
    for term in reversed(list(postorder(roots))):
        guards = list(arriving[term])
        if len(guards) > _MOST_GUARDS:
            shared = (c for c in conjuncts(guards[0]) if all(c in conjuncts(g) for g in guards))
            guards = [all_of(shared)]
        if term is target:
            return guards
        for child, condition in _guarded_children(term):
            arriving[child] |= dict.fromkeys(all_of([guard, condition]) for guard in guards)
    return []


def _guarded_children(term: Term) -> Iterator[tuple[Term, Term]]:
    match term:
        case Apply("select", (condition, then, otherwise)):
            yield from ((condition, TRUE), (then, condition), (otherwise, negation(condition)))
        case Apply("and", parts):
            # Two parts that both read could each vouch for the other, with neither one valid.
            plain = all_of(part for part in parts if not loads_in(part))
            yield from ((part, plain if loads_in(part) else TRUE) for part in parts)
        case _:
            yield from ((child, TRUE) for child in term.children)


def is_impossible(condition: Term) -> bool:
    """True only if no values of the variables meet the condition. False if unsure."""
    parts = conjuncts(condition)
    if condition is FALSE or any(negation(part) in parts for part in parts):
        return True
    if _contradict([part.index for part in parts if isinstance(part, NonNegative)]):
        return True
    for part in parts:
        match part:
            case Apply("not", (Apply("and", alternatives),)):
                others = [other for other in parts if other is not part]
                return all(is_impossible(all_of([*others, negation(a)])) for a in alternatives)
    return False


def _contradict(facts: list[Index]) -> bool:
    """Fourier-Motzkin elimination over facts of the form `index >= 0`."""
    varying = (var for fact in facts for var in fact.variables if var.varies)
    facts += [index_of(var.extent) - 1 - var for var in sorted(varying, key=lambda v: v.order)]
    facts = [_in_quotients(fact) if fact.varies and not fact.is_opaque else fact for fact in facts]
    visible = postorder(facts, lambda term: isinstance(term, Index))
    atoms = [term for term in visible if isinstance(term, Atom)]
    for atom in atoms:
        if isinstance(atom, Quotient | Remainder):
            rest = atom.dividend - atom.dividend // atom.divisor * atom.divisor
            if isinstance(atom, Quotient):
                facts += [rest, atom.divisor - 1 - rest]
            else:
                facts += [rest - atom, atom - rest]
        elif isinstance(atom, Minimum):
            facts += [atom.left - atom, atom.right - atom]
    while facts and len(facts) <= _MOST_FACTS:
        if any(fact.high < 0 for fact in facts):
            return True
        facts = list(dict.fromkeys(fact for fact in facts if fact.low < 0))
        if facts:
            facts = _eliminate(facts[0].terms[-1][0], facts)
    return False


def _in_quotients(fact: Index) -> Index:
    """Writes `n % d` as `n - d * (n // d)`. As a fact of its own, that would simplify away."""

    def expanded(term: Term) -> Term:
        if isinstance(term, Remainder) and is_size(term):
            return term.dividend - term.dividend // term.divisor * term.divisor
        return term

    return cast(Index, rewrite(fact, expanded))


def _eliminate(atom: Atom, facts: list[Index]) -> list[Index]:
    facts = [*facts, atom - atom.low, atom.high - atom]
    lower = [fact for fact in facts if fact.factor(atom) > 0]
    upper = [fact for fact in facts if fact.factor(atom) < 0]
    combined = [a * -b.factor(atom) + b * a.factor(atom) for a in lower for b in upper]
    return [fact for fact in facts if not fact.factor(atom)] + combined
