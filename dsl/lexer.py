"""Cuts source text into tokens, matching brackets and measuring indentation on the way.

Keywords that depend on their place (`op`, `grad`, `saves`, `list`) are also settled here.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from gradloom.dsl.diagnostics import SourceError, Span
from gradloom.dsl.limits import DEEPEST_NESTING, LONGEST_NAME
from gradloom.dsl.syntax_errors import stray_text
from gradloom.dsl.tokens import CLOSERS, KEYWORDS, NAMED_LITERALS, Token

_TOKEN = re.compile(
    r"""
      (?P<blank>    [^\S\n]+ | \#.* | \\[^\S\n]*\n )
    | (?P<newline>  \n )
    | (?P<COMPARE>  [<>=!]= | <(?![<>]) | >(?!>) | (?:not[^\S\n]+in | is[^\S\n]+not | is)\b )
    | (?P<CONSTANT> 0[xX]\w* | (?:\d[\d_]*\.?|\.\d)[\d_]* (?:[eE][-+]\d)? \w* )
    | (?P<word>     \w+ )
    | (?P<STRING>   "{3}(?:[^"\\]+|\\[\s\S]|"(?!""))*+"{3} | "(?!"")(?:[^"\\\n]+|\\[\s\S])*+"
                  | '{3}(?:[^'\\]+|\\[\s\S]|'(?!''))*+'{3} | '(?!'')(?:[^'\\\n]+|\\[\s\S])*+' )
    | (?P<stray>    (?:\*\*|//|<<|>>|[-*/%@:&|^])= | && | \|\| | >>> | <> | => | "{3} | '{3} )
    | (?P<symbol>   -> | \+= | \*\* | \?\? | \.\.\. | =(?!>) | [*()\[\],:.&|^~] )
    | (?P<SHIFT>    << | >> )
    | (?P<SIGN>     [-+] )
    | (?P<PRODUCT>  // | [/%@] )
    | (?P<unknown>  . )
    """,
    re.VERBOSE,
)
_DEFINITION = re.compile(r"(?:op|grad|def|from)[^\S\n]+\w")
_NOT_A_TAB = re.compile(r"[^\t]")


def tokenize(region: Span) -> list[Token]:
    """The tokens of some whole definitions, with NEWLINE, BEGIN, INDENT and DEDENT for layout."""
    tokens: list[Token] = []
    indentation = _Indentation()
    for line in _logical_lines(region):
        after_colon = bool(tokens) and tokens[-1].kind == "BEGIN"
        tokens += indentation.move_to(line[0].span, after_colon)
        tokens += line
        last = line[-1].span
        if line[-1].kind == ":":
            tokens[-1] = Token("BEGIN", last)
        else:
            tokens.append(Token("NEWLINE", Span(last.source, last.end, last.end)))
    end = tokens[-1].span.end if tokens else region.start
    return tokens + indentation.close_all(Span(region.source, end, end))


def tokenize_expression(region: Span) -> list[Token]:
    return [token for line in _logical_lines(region) for token in line]


class _Bracket(NamedTuple):
    opener: Token
    holds_shape: bool


def _logical_lines(region: Span) -> Iterator[list[Token]]:
    """The tokens of each line that has any. A line continues inside brackets."""
    line: list[Token] = []
    brackets: list[_Bracket] = []
    for match in _TOKEN.finditer(region.source.text, region.start, region.end):
        kind, text = str(match.lastgroup), match[0]
        if kind == "blank":
            continue
        if kind == "newline":
            if line and not brackets:
                yield line
                line = []
            continue
        span = Span(region.source, *match.span())
        if kind in ("stray", "unknown"):
            raise stray_text(span)
        if kind == "word":
            kind = _word_kind(span, line)
        elif kind == "symbol":
            kind = text
        elif text == "@" and brackets and brackets[-1].holds_shape:
            kind = "AT"
        token = Token(kind, span)
        if kind in CLOSERS:
            _open(token, line, brackets)
        elif kind in CLOSERS.values():
            _close(token, brackets)
        line.append(token)
    if brackets:
        raise _never_closed(brackets[-1].opener)
    if line:
        yield line


def _word_kind(span: Span, line: list[Token]) -> str:
    word = span.text
    if word in NAMED_LITERALS:
        return "CONSTANT"
    is_keyword = (
        word in KEYWORDS
        or (not line and _DEFINITION.match(span.source.text, span.start))
        or (word == "saves" and len(line) == 2 and line[0].kind == "grad")
    )
    if is_keyword:
        return word
    if len(word) > LONGEST_NAME:
        raise SourceError(span, f"this name has more than {LONGEST_NAME} characters", "Shorten it.")
    if not word.isidentifier():  # `\w` also matches the likes of the ² in x²
        offset = next(n for n in range(len(word)) if not word[: n + 1].isidentifier())
        raise stray_text(Span(span.source, span.start + offset, span.start + offset + 1))
    return "NAME"


def _open(opener: Token, line: list[Token], brackets: list[_Bracket]) -> None:
    if len(brackets) == DEEPEST_NESTING:
        raise SourceError(
            opener.span,
            f"brackets are nested more than {DEEPEST_NESTING} deep",
            "Give the inner parts names, in statements of their own.",
        )
    before = [token.kind for token in line[-3:]]
    in_subscript = any(bracket.opener.kind == "[" for bracket in brackets)
    starts_type = opener.kind == "[" and before[-2:] == [":", "NAME"] and not in_subscript
    if starts_type and line[-1].text == "list":
        line[-1] = Token("list", line[-1].span)
    brackets.append(_Bracket(opener, starts_type or before == ["list", "[", "NAME"]))


def _close(closer: Token, brackets: list[_Bracket]) -> None:
    if not brackets:
        raise SourceError(
            closer.span,
            f"this `{closer.kind}` closes nothing",
            "Remove it, or add the opening bracket.",
        )
    opener = brackets.pop().opener
    if CLOSERS[opener.kind] != closer.kind:
        raise SourceError(
            opener.span,
            f"this `{opener.kind}` meets `{closer.kind}` at line {closer.span.line}, "
            f"column {closer.span.column}, before it is closed",
            f"Close it with `{CLOSERS[opener.kind]}`.",
        )


def _never_closed(opener: Token) -> SourceError:
    hint = f"Add the missing `{CLOSERS[opener.kind]}`."
    return SourceError(opener.span, f"this `{opener.kind}` is never closed", hint)


class _Indentation:
    """The leading whitespace of the current definition, and of each block open inside it.

    Levels are compared as text, so the meaning of a file never depends on the width of a tab.
    """

    def __init__(self) -> None:
        self._levels: list[str] = []

    def move_to(self, first: Span, after_colon: bool) -> list[Token]:
        """The INDENT or DEDENT tokens that come before a line, given its first token."""
        text, levels = first.source.text, self._levels
        leading = text[text.rfind("\n", 0, first.start) + 1 : first.start]
        indent = _NOT_A_TAB.sub(" ", leading.replace("\f", ""))

        # Each definition sets its own margin, so that text in a Python string may be indented.
        inside_body = after_colon or (len(levels) > 1 and indent.startswith(levels[1]))
        if not levels or (_DEFINITION.match(text, first.start) and not inside_body):
            dedents = self.close_all(first)
            self._levels = [indent]
            return dedents
        if indent in levels:
            return self._close_to(levels.index(indent), first)
        if not indent.startswith(levels[-1]):
            raise self._misaligned(indent, first)
        if len(levels) > DEEPEST_NESTING:
            message = f"blocks are nested more than {DEEPEST_NESTING} deep"
            raise SourceError(first, message, "Join the conditions with `and`, or use `elif`.")
        levels.append(indent)
        return [Token("INDENT", first)]

    def close_all(self, at: Span) -> list[Token]:
        return self._close_to(0, at)

    def _close_to(self, depth: int, at: Span) -> list[Token]:
        dedents = [Token("DEDENT", at) for _ in self._levels[depth + 1 :]]
        del self._levels[depth + 1 :]
        return dedents

    def _misaligned(self, indent: str, first: Span) -> SourceError:
        if self._levels[-1].startswith(indent):
            message = "the indentation of this line matches no block around it"
            return SourceError(first, message, "Line it up with the other lines of its block.")
        message = "this line and the one before it mix tabs and spaces differently"
        return SourceError(first, message, "Indent the whole block with tabs, or with spaces.")
