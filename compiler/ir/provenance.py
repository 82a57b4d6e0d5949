"""The statements that a stage does work for. They are only ever shown, and decide nothing."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from gradloom.dsl.diagnostics import Span


@dataclass(frozen=True)
class Provenance(Span):
    """The span of a stage, so that whatever is derived from the stage inherits this too."""

    # Its own, those that called for it, and those of the stages that it has absorbed.
    statements: frozenset[Span]


def statements_of(span: Span | None) -> frozenset[Span]:
    return span.statements if isinstance(span, Provenance) else frozenset()


def credited(span: Span | None, statements: frozenset[Span]) -> Span | None:
    known = statements_of(span)
    if statements <= known:
        return span
    place = span or in_reading_order(statements)[0]
    return Provenance(place.source, place.start, place.end, known | statements)


def in_reading_order(statements: Iterable[Span]) -> list[Span]:
    """The user's come before the library's."""
    return sorted(statements, key=lambda s: (s.source.in_library, s.source.name, s.start, s.text))
