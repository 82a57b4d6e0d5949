"""Colours code with Pygments, for a terminal or for a page."""

from __future__ import annotations

import html
from functools import cache, lru_cache

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, String

# The language, the graph and the loops are all near enough to Python.
_LEXERS = {"llvm": "llvm", "llvm-opt": "llvm", "asm": "gas", "mlir": "swift"}
# The class of each kind of token in the page, and its colour on a terminal.
_STYLES = {
    Comment: ("c", "32"),
    String: ("s", "32"),
    Number: ("n", "36"),
    Keyword.Type: ("t", "33"),
    Keyword: ("k", "35"),
    Name.Builtin: ("k", "35"),
    Name.Function: ("k", "35"),
    Name.Label: ("t", "33"),
    Name.Variable: ("v", "34"),
}
_SAME_DIGITS = str.maketrans("23456789", "11111111")

Style = tuple[str, str] | None


def for_terminal(text: str, stage: str) -> str:
    return "\n".join(
        "".join(f"\x1b[{s[1]}m{part}\x1b[0m" if s else part for part, s in _tokens(line, stage))
        for line in text.split("\n")
    )


def for_page(line: str, stage: str) -> str:
    escaped = ((html.escape(part, quote=False), style) for part, style in _tokens(line, stage))
    return "".join(f"<i class={s[0]}>{part}</i>" if s else part for part, s in escaped)


def _tokens(line: str, stage: str) -> list[tuple[str, Style]]:
    # Most lines differ from an earlier one only in their numbers, so this saves most of the lexing.
    pieces = _pieces(line.translate(_SAME_DIGITS), stage)
    return [(line[start:end], style) for start, end, style in pieces]


@lru_cache(maxsize=1 << 15)
def _pieces(line: str, stage: str) -> list[tuple[int, int, Style]]:
    starts: list[tuple[int, Style]] = [(0, None)]
    for start, token, _ in _lexer(stage).get_tokens_unprocessed(f"{line}\n"):
        style = next((style for kind, style in _STYLES.items() if token in kind), None)
        if style != starts[-1][1]:
            starts.append((start, style))
    ends = [*(start for start, _ in starts[1:]), len(line)]
    return [(start, end, style) for (start, style), end in zip(starts, ends) if line[start:end]]


@cache
def _lexer(stage: str) -> Lexer:
    return get_lexer_by_name(_LEXERS.get(stage, "python"))
