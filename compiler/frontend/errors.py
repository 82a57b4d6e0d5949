"""The kinds of mistake that the frontend tells apart, and how one gets its place in the source."""

from __future__ import annotations

from gradloom.dsl.diagnostics import SourceError, Span, UnplacedError


class Misuse(UnplacedError):
    """Of an op, an operator or a subscript."""


class VaryingSizeMisuse(Misuse):
    """One that fixed sizes may have avoided."""

    def at(self, span: Span) -> SourceError:
        return NeedsFixedSize(span, self.message, self.hint)


class NeedsFixedSize(SourceError):
    """A `VaryingSizeMisuse`, with its place."""


class Undefined(SourceError):
    """The block around it may know why: a later statement may assign the name."""


class NoRange(SourceError):
    """In a recurrence, the range may yet come from a tensor whose shape is still unknown."""


class UnmetRequirement(SourceError):
    """A `require` that does not hold: the fault is the caller's."""


class LimitExceeded(SourceError):
    """Compile-time code that may never end. Nothing should catch this and try again."""


class BudgetExhausted(LimitExceeded):
    """All the steps of compile-time work are spent."""


class located:
    """Gives the mistakes of a block their place. A generator would cost several times as much."""

    def __init__(self, span: Span) -> None:
        self._span = span

    def __enter__(self) -> None: ...

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Misuse):
            raise error.at(self._span) from None
        if isinstance(error, RecursionError):
            hint = "Give some of its parts names, in statements of their own."
            raise LimitExceeded(
                self._span, "this nests too deeply for Python's stack", hint
            ) from None
