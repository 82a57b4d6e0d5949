"""Source positions, and the errors that point at them."""

from __future__ import annotations

import difflib
import re
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field

from gradloom.dsl.lazy import lazy

_WIDEST_EXCERPT = 200


class Error(Exception):
    """The base of every error that Gradloom raises for bad input."""

    __module__ = "gradloom"


class UnplacedError(Error):
    """A mistake that is found away from the source. Whoever knows the place adds it."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message, self.hint = message, hint

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}" if self.hint else self.message

    def at(self, span: Span) -> SourceError:
        return SourceError(span, self.message, self.hint)


class OutOfMemory(Error, MemoryError):
    """A compile or a call cannot have the memory that it needs."""


@dataclass(frozen=True, eq=False)
class Source:
    """A named text. Its line endings are normalised, and any byte order mark is dropped."""

    name: str
    text: str = field(repr=False)
    in_library: bool = False

    def __post_init__(self) -> None:
        text = self.text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        object.__setattr__(self, "text", text)

    @lazy
    def line_starts(self) -> list[int]:
        return [0, *(newline.end() for newline in re.finditer("\n", self.text))]


@dataclass(frozen=True)
class Span:
    """The characters `start:end` of a source."""

    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def line(self) -> int:
        return bisect_right(self.source.line_starts, self.start)

    @property
    def column(self) -> int:
        return self.start - self.source.line_starts[self.line - 1] + 1

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    def excerpt(self) -> str:
        """The first source line, or what is near of a very long one, with carets under the span."""
        lead = min(self.column - 1, _WIDEST_EXCERPT)
        line = self.source.text[self.start - lead : self.start + _WIDEST_EXCERPT].partition("\n")[0]
        before = line[:lead].expandtabs(4)
        width = max(1, min(self.end - self.start, len(line) - lead))
        return f"    {line.expandtabs(4)}\n    {' ' * len(before)}{'^' * width}"


class SourceError(Error):
    """A mistake at a place in a `.loom` file. The hint says what to do about it."""

    def __init__(self, span: Span, message: str, hint: str | None = None) -> None:
        super().__init__(span, message, hint)
        self.span, self.message, self.hint = span, message, hint

    def __str__(self) -> str:
        text = f"{self.span}: {self.message}\n{self.span.excerpt()}"
        return f"{text}\n{self.hint}" if self.hint else text


def suggest(name: str, known: Iterable[str]) -> str | None:
    """A "did you mean" sentence, if a known name is close to a misspelt one."""
    close = difflib.get_close_matches(name, sorted(known), n=1)
    return f"Did you mean `{close[0]}`?" if close else None
