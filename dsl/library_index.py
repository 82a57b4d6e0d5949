"""Finds the library's definitions without parsing, so that a call pays only for its own ops."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from gradloom.dsl.diagnostics import Source, SourceError, Span

# Anchored on a newline, not on `^`: a literal first character makes the search much faster.
_HEADER = re.compile(r"\n(op|def|grad) +(\w+)(?=\(|:| +saves )")


class Entry(NamedTuple):
    keyword: str  # op, def or grad
    region: Span


class LibraryIndex:
    """Where each definition and each gradient rule in a folder of `.loom` files is written."""

    def __init__(self, folder: Path) -> None:
        self.definitions: dict[str, Entry] = {}
        self.rules: dict[str, Entry] = {}
        for path in sorted(folder.glob("*.loom")):
            text = path.read_text(encoding="utf-8")
            self._add(Source(f"{folder.name}/{path.name}", text, in_library=True))

    def _add(self, source: Source) -> None:
        headers = list(_HEADER.finditer("\n" + source.text))
        starts = [header.start() for header in headers]
        for header, start, end in zip(headers, starts, [*starts[1:], len(source.text)]):
            keyword, name = header.groups()
            entries = self.rules if keyword == "grad" else self.definitions
            region = Span(source, start, end)
            if name in entries:
                message = f"`{keyword} {name}` is already in the library, at {entries[name].region}"
                raise SourceError(region, message, "Rename or remove one of them.")
            entries[name] = Entry(keyword, region)
