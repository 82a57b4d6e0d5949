"""Puts into plain words why the lexer or the parser could not go on."""

from __future__ import annotations

from collections.abc import Sequence, Set

from gradloom.dsl.diagnostics import SourceError, Span, suggest
from gradloom.dsl.tokens import CLOSERS, KEYWORDS, NAMED_LITERALS, Token

_RESERVED = {*KEYWORDS, *NAMED_LITERALS, "is"}
_LAYOUT = ("NEWLINE", "BEGIN", "INDENT", "DEDENT")
_LINE_ENDS = ("NEWLINE", "BEGIN", "END")
_DEFINITION_FORMS = {
    "op": "op name(x: T[N]) -> y:",
    "def": "def name(a, b):",
    "grad": "grad name saves x, y:",
    "from": "from folder.file import a, b",
}
_FORMS = {**_DEFINITION_FORMS, "require": 'require condition, "message"'}
_WANTED = {
    "NAME": "a name",
    "list": "a name",
    "STRING": "a string",
    "NEWLINE": "the end of the line",
    "BEGIN": "`:`",
    "AT": "`@`",
}
_HEADERS = ("op", "def", "grad", "if", "elif", "else")

_REPLACEMENTS = {
    "&&": "and", "||": "or", "!": "not", "<>": "!=", ":=": "=",
    "\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{EM DASH}": "-",
    "\N{MULTIPLICATION SIGN}": "*", "\N{MIDDLE DOT}": "*", "\N{DIVISION SIGN}": "/",
    "\N{LESS-THAN OR EQUAL TO}": "<=", "\N{GREATER-THAN OR EQUAL TO}": ">=",
    "\N{NOT EQUAL TO}": "!=", "\N{RIGHTWARDS ARROW}": "->", "\N{HORIZONTAL ELLIPSIS}": "...",
    "\N{SUPERSCRIPT TWO}": "** 2",
}  # fmt: skip
_STRAY_HINTS = {
    ">>>": "To shift zeros in, write `math.shift_right(a, count)`.",
    "=>": "Write `->` before the outputs of an op, or `>=` to compare.",
    ";": "Write each statement on a line of its own.",
    "?": "Write `a if condition else b` to choose, or `x[i] ?? 0` for a read that may be outside.",
    "\\": "A line continues inside brackets, or after a backslash that ends it.",
    **dict.fromkeys("{}", "Blocks are indented after a colon, and lists are written `[a, b]`."),
    **dict.fromkeys("\u2018\u2019\u201c\u201d\u201e`", "Use straight quotes: `\"` or `'`."),
    **dict.fromkeys(
        ("-=", "*=", "/=", "//=", "%=", "**=", "@=", "&=", "|=", "^=", "<<=", ">>="),
        "Each name is assigned once: give the result a new name. A scatter is written with `+=`.",
    ),
}

_NO_LOOPS = "There are no loops: `y[i] = x[i] + 1` holds for every `i`, and `sum(... for i)` adds."
_FOREIGN_STATEMENTS = {
    "for": _NO_LOOPS,
    "while": _NO_LOOPS,
    "assert": 'Write `require condition, "message"`.',
    "raise": 'Write `require condition, "message"`.',
    "import": "Write `from file import a, b`. The op library needs no import.",
    "//": "A comment starts with `#`.",
    "/": "A comment starts with `#`.",
}


def stray_text(span: Span) -> SourceError:
    """The error for characters that make no token."""
    text = span.text
    if text[0] in "\"'":
        where = "" if len(text) == 3 else " on the same line"
        return SourceError(span, "this string is never closed", f"End it with `{text}`{where}.")
    shown = f"`{text}`" if text.isprintable() else f"the invisible character U+{ord(text):04X}"
    if text in _REPLACEMENTS:
        hint = f"Write `{_REPLACEMENTS[text]}` instead."
    else:
        hint = _STRAY_HINTS.get(text, "Remove it.")
    return SourceError(span, f"{shown} is not part of the language", hint)


def unexpected_token(tokens: Sequence[Token], at: int, expected: Set[str]) -> SourceError:
    """The error for `tokens[at]`, where the parser wanted one of the `expected` kinds."""
    start = end = at
    while start > 0 and tokens[start - 1].kind not in _LAYOUT:
        start -= 1
    while tokens[end].kind not in _LINE_ENDS:
        end += 1
    line, position = tokens[start : end + 1], at - start

    if "INDENT" in expected:
        hint = "Indent the lines that belong to it."
        return SourceError(tokens[at - 1].span, "expected an indented block after this colon", hint)
    return (
        _misplaced_line(line, position, expected)
        or _broken_header(line, position, expected)
        or _broken_phrase(line, position, expected)
        or _wrong_token(line, position, expected)
    )


def _misplaced_line(line: Sequence[Token], at: int, expected: Set[str]) -> SourceError | None:
    """Mistakes that the first token of the line gives away."""
    first = line[0]
    if first.kind == "INDENT":
        hint = "Line it up with the line before. To continue a long line, put it in parentheses."
        return SourceError(first.span, "this line is indented, but no block starts here", hint)
    if len(line) > 1 and first.text in _RESERVED and line[1].kind == "=":
        return _reserved(first)
    if at <= 1 and first.text in _FOREIGN_STATEMENTS:
        message = f"a statement cannot start with `{first.text}`"
        return SourceError(first.span, message, _FOREIGN_STATEMENTS[first.text])
    if at > 0:
        return None
    if "op" in expected and first.text in _DEFINITION_FORMS:
        hint = f"The form is `{_DEFINITION_FORMS[first.text]}`."
        return SourceError(first.span, f"this `{first.text}` has no name", hint)
    if "op" in expected:
        hint = suggest(first.text, _DEFINITION_FORMS) or (
            f"Statements are indented, under a line such as `{_DEFINITION_FORMS['op']}`."
        )
        message = f"expected `op`, `grad`, `def` or `from`, found {_describe(first)}"
        return SourceError(first.span, message, hint)
    if first.kind in _DEFINITION_FORMS:
        message = f"`{first.text}` cannot be used inside another definition"
        return SourceError(first.span, message, "Move it out to the left margin.")
    if first.kind in ("elif", "else"):
        message = f"this `{first.text}` follows no `if`"
        return SourceError(first.span, message, "Line it up with its `if`.")
    return None


def _broken_header(line: Sequence[Token], at: int, expected: Set[str]) -> SourceError | None:
    """Mistakes in a line that opens a block."""
    keyword, token = line[0].kind, line[at]
    if keyword not in _HEADERS:
        return None
    if "->" in expected:
        hint = f"Name the outputs after the parameters: `{_DEFINITION_FORMS['op']}`."
        return SourceError(token.span, f"expected `->`, found {_describe(token)}", hint)
    if keyword == "def" and token.kind == "->":
        hint = "A `def` gives its result with `return`. To compute tensors, write an `op`."
        return SourceError(token.span, "a `def` has no outputs", hint)
    if keyword == "else" and token.kind == "if":
        return SourceError(token.span, "expected `:` after `else`", "Write `elif` for `else if`.")
    if line[-1].kind == "BEGIN":
        return None
    outermost = _outside_brackets(line)
    colon = next((token for token in outermost if token.kind == ":"), None)
    if colon and any(token.kind in ("=", "+=", "return", "require") for token in outermost):
        hint = "Break the line after the colon, and indent the body."
        return SourceError(colon.span, "the body must start on a new line", hint)
    if token.kind == "NEWLINE" and "BEGIN" in expected:
        hint = f"A line that starts with `{keyword}` ends with a colon."
        return SourceError(token.span, "expected `:` at the end of this line", hint)
    return None


def _broken_phrase(line: Sequence[Token], at: int, expected: Set[str]) -> SourceError | None:
    """Mistakes that show in the token itself and its neighbours."""
    token, previous = line[at], line[max(at - 1, 0)]
    following = line[min(at + 1, len(line) - 1)]

    stands_alone = following.kind in ("=", ",", ")", "]", "NEWLINE")
    if token.text in _RESERVED and "NAME" in expected and (stands_alone or "not" not in expected):
        return _reserved(token)
    if "else" in expected and token.kind in (*_LINE_ENDS, ")", "]", ",", "for"):
        hint = "Write `a if condition else b`. Only `+=` and `for` take an `if` on its own."
        return SourceError(token.span, f"expected `else`, found {_describe(token)}", hint)
    for prefix, string in ((previous, token), (token, following)):
        if prefix.text in ("f", "r", "b", "u") and string.kind == "STRING":
            hint = "Remove it. A `require` message fills in its braces without one."
            return SourceError(prefix.span, "a string takes no prefix", hint)
    if token.kind == "...":
        hint = "In a subscript, a pack stands for any number of axes: `x[*b, n]`."
        return SourceError(token.span, "`...` can only be an entry of a shape", hint)
    if token.kind == "=" and "COMPARE" in expected:
        hint = "To compare, write `==`. A statement assigns once."
        return SourceError(token.span, "`=` cannot be used here", hint)
    if token.kind == "=" and line[0].kind == "NAME" and line[1].kind == ":":
        hint = f"Assign `{line[0].text}` on a line of its own."
        return SourceError(token.span, "a declaration takes no value", hint)
    if expected == {"["}:
        name = previous.text
        hint = (
            f"Write `{name}[N]`, `{name}[...]` for any shape or `{name}[]` for a scalar. "
            "An attribute has no type."
        )
        return SourceError(previous.span, "this type has no shape", hint)
    if token.kind == "for" and "COMPARE" in expected:
        hint = "A reduction is the only argument of its call: `sum(x[i] for i)`."
        return SourceError(token.span, "`for` cannot be used here", hint)
    return None


def _wrong_token(line: Sequence[Token], at: int, expected: Set[str]) -> SourceError:
    token, keyword = line[at], line[0].kind
    if "CONSTANT" in expected:
        wanted, hint = "a value", "Add the missing value, or remove what is left over."
        if token.kind == "NEWLINE":
            hint = "Finish the expression. To continue on the next line, put it in parentheses."
    elif "COMPARE" in expected:
        wanted, hint = "an operator", f"Remove {_describe(token)}."
        if token.kind in ("NAME", "CONSTANT", "STRING", "not"):
            hint = "Is an operator or a comma missing before it?"
        elif "END" in expected:
            hint = "Braces in a message hold one expression, with no format."
        elif token.kind == "BEGIN":
            hint = "Only `if`, `elif` and `else` open a block here."
    else:
        words = sorted({_WANTED.get(kind, f"`{kind}`") for kind in expected})
        wanted = " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
        form = _FORMS.get(keyword)
        hint = f"The form is `{form}`." if form else f"Write {wanted} here."
        if token.kind == "NAME" and {",", ")"} <= expected:
            hint = "Is a comma missing before it?"
    return SourceError(token.span, f"expected {wanted}, found {_describe(token)}", hint)


def _reserved(token: Token) -> SourceError:
    hint = f"Choose another name, such as `{token.text}_`."
    return SourceError(token.span, f"`{token.text}` is a reserved word", hint)


def _describe(token: Token) -> str:
    described = {"NEWLINE": "the end of the line", "END": "nothing", "STRING": "a string"}
    return described.get(token.kind, f"`{token.text}`")


def _outside_brackets(line: Sequence[Token]) -> list[Token]:
    outside, depth = [], 0
    for token in line:
        depth += (token.kind in CLOSERS) - (token.kind in CLOSERS.values())
        if depth == 0:
            outside.append(token)
    return outside
