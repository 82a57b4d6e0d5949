"""Reads the manual's pages: their code blocks, links and anchors."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("examples/**/README.md")),
]

# A comment such as `<!-- needs: torch -->`, on a line of its own, applies to the next block.
MARKERS = {
    "not run": "why the block is left out",
    "varies": "why its output is not compared",
    "file": "the name to save it under, for later blocks",
    "output of": "the command whose output it shows",
    "needs": "Python packages to import first",
    "tools": "programs that must be installed",
    "from": "the folder of a copy of the repository to run it in",
}


@dataclass(frozen=True)
class Block:
    page: Path
    line: int  # of the opening fence
    language: str
    text: str
    markers: dict[str, str]

    @property
    def place(self):
        return f"{self.page}:{self.line}"


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@cache
def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    found, markers = [], {}
    for token in _tokens(page):
        if token.type in ("fence", "code_block"):
            found.append(Block(page, token.map[0] + 1, token.info, token.content, markers))
            markers = {}
        elif marker := re.fullmatch(r"<!-- ([a-z ]+):(.*)-->\s*", token.content, re.DOTALL):
            name, value = marker[1], marker[2].strip()
            assert name in MARKERS and value, f"{page}: {marker[0].strip()} is none of {MARKERS}"
            markers[name] = value
        else:
            assert not markers, f"{page}: no block follows {markers}"
    return found


def links(page):
    inline = (child for token in _tokens(page) for child in token.children or [])
    return [target for t in inline if (target := t.attrs.get("href") or t.attrs.get("src"))]


def code_spans(page):
    inline = (child for token in _tokens(page) for child in token.children or [])
    return [token.content for token in inline if token.type == "code_inline"]


def anchors(page):
    """As GitHub makes them from the headings."""
    tokens, seen, found = _tokens(page), Counter(), set()
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
            seen[slug] += 1
    return found
