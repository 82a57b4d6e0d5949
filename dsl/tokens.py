"""The words of the language, and the values that its literals stand for."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from gradloom.dsl.diagnostics import SourceError, Span

NAMED_LITERALS = {"True": True, "False": False, "None": None, "inf": math.inf, "nan": math.nan}
KEYWORDS = frozenset(
    {"and", "def", "elif", "else", "for", "from", "if", "import", "in", "not", "or"}
    | {"require", "return"}
)
CLOSERS = {"(": ")", "[": "]"}

_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|.)", re.DOTALL)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "\n": "", "\\": "\\", "'": "'", '"': '"'}


class Token(NamedTuple):
    """The kind is a terminal of the grammar: a name in capitals, a keyword or a symbol."""

    kind: str
    span: Span

    @property
    def text(self) -> str:
        return self.span.text


def constant_value(token: Token) -> bool | int | float | None:
    text = token.text
    if text in NAMED_LITERALS:
        return NAMED_LITERALS[text]
    is_integer = text.replace("_", "").isdigit() or text[:2].lower() in ("0x", "0o", "0b")
    try:
        return int(text, 0) if is_integer else float(text)
    except ValueError:
        hint = "Write numbers like `12`, `0.5` or `1e-5`, and a product like `2 * x`."
        if text.isdigit():
            hint = "Remove the leading zeros." if text[0] == "0" else "Use fewer digits."
        raise SourceError(token.span, f"`{text}` is not a valid number", hint) from None


def between_quotes(string: Token) -> Span:
    quotes = 3 if string.text[:3] in ('"""', "'''") else 1
    return Span(string.span.source, string.span.start + quotes, string.span.end - quotes)


def unescape(text: str) -> str:
    """Replaces backslash escapes. An unknown one stays as written, as in Python."""

    def character(escape: re.Match[str]) -> str:
        code = escape[1]
        return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED.get(code, escape[0])

    return _ESCAPE.sub(character, text)
