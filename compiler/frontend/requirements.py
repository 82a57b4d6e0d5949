"""What a program asks of its varying sizes, where their bounds do not settle it.

Such a condition is checked at each call, before anything runs. The passes never rely on it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from gradloom.compiler.ir.expr import (
    FALSE,
    TRUE,
    Load,
    NonNegative,
    all_of,
    any_of,
    apply,
    conjuncts,
    negation,
    non_negative,
)
from gradloom.compiler.ir.index import Dim, Index, Size, index_of
from gradloom.compiler.ir.proofs import is_impossible
from gradloom.compiler.ir.sizes import dims_in
from gradloom.compiler.ir.terms import Term, postorder

Message = str | Callable[[], str]  # a function, where making it for nothing would cost time


@dataclass(frozen=True)
class ProgramSizes:
    """What varies in the program that is being traced, and what it has required so far."""

    dims: Sequence[Dim] = ()
    requirements: dict[Term, str] = field(default_factory=dict)  # each with its message
    supposed: Term = TRUE  # the code at hand counts only at the sizes for which this holds


# Arithmetic on arrays has no builder at hand, but it is where most sizes meet.
_sizes = ContextVar("sizes", default=ProgramSizes())  # noqa: B039 (it stays empty)
current_sizes = _sizes.get


@contextmanager
def using_sizes(sizes: ProgramSizes) -> Iterator[dict[Term, str]]:
    token = _sizes.set(sizes)
    try:
        yield sizes.requirements
    finally:
        _sizes.reset(token)


def collecting(dims: Sequence[Dim]) -> AbstractContextManager[dict[Term, str]]:
    """Surrounds the tracing of a whole program, and gives its requirements."""
    return using_sizes(ProgramSizes(dims))


def supposing(condition: Term) -> AbstractContextManager[object]:
    """Surrounds one side of a conditional, which at fixed sizes would be dropped if not taken."""
    sizes = current_sizes()
    parts = [part for part in conjuncts(condition) if sizes.dims and is_about_sizes(part)]
    if not parts:
        return nullcontext()
    return using_sizes(replace(sizes, supposed=all_of([sizes.supposed, *parts])))


def is_about_sizes(term: Term) -> bool:
    """Whether it depends on varying sizes, and on nothing else."""
    if term.variables or not current_sizes().dims:
        return False
    return not any(isinstance(part, Load) for part in postorder([term])) and bool(dims_in([term]))


def require(condition: Term, message: Message) -> bool:
    """False if it holds at no size."""
    if condition is not TRUE and condition is not FALSE:
        _add(any_of([negation(current_sizes().supposed), condition]), message)
    return condition is not FALSE


def require_equal(these: Sequence[Size], those: Sequence[Size], message: Message) -> bool:
    """False if the shapes differ at every size."""
    if tuple(these) == tuple(those) or len(these) != len(those):
        return len(these) == len(those)
    pairs = zip(map(index_of, these), map(index_of, those))
    return require(all_of(apply("eq", *pair) for pair in pairs), message)


def require_natural(size: Index) -> bool:
    """Even in a side that is not taken, since its loops still run."""
    if (condition := non_negative(size)) is not TRUE and condition is not FALSE:
        _add(condition, f"the size {size} cannot be negative")
    return condition is not FALSE


def _add(condition: Term, message: Message) -> None:
    requirements = current_sizes().requirements
    if condition is not TRUE and condition not in requirements and not _follows(condition):
        requirements[condition] = message if isinstance(message, str) else message()


def _follows(condition: Term) -> bool:
    """Whether the earlier requirements imply it. False if unsure."""
    required = conjuncts(all_of(current_sizes().requirements))
    facts = [part for part in required if isinstance(part, NonNegative)]
    return all(
        part in required or is_impossible(all_of([*facts, negation(part)]))
        for part in conjuncts(condition)
    )
