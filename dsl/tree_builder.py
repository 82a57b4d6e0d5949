"""Builds statements and definitions. Each public method is a rule of the grammar.

The builder holds no state, so one serves every thread, and it runs bottom-up as the parser reduces,
so no depth of tree overflows the stack.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from gradloom.dsl import syntax
from gradloom.dsl.diagnostics import SourceError, Span
from gradloom.dsl.expression_builder import ExpressionBuilder, only, refuse_repeats, spanning
from gradloom.dsl.syntax import Expression, Node, Parameter, Statement, TensorType
from gradloom.dsl.targets import variable_name
from gradloom.dsl.tokens import Token, between_quotes, unescape

_Block = tuple[Statement, ...]
_Parameters = tuple[Parameter, ...]
_Names = tuple[syntax.Name, ...]

_MESSAGE_PIECE = re.compile(r"(?P<text>(?:[^{}]+|\{\{|\}\})++)|\{(?P<code>[^{}]*)\}|.")


@dataclass(frozen=True, eq=False)
class _Docstring(Statement):
    """A string on a line of its own. It never reaches the finished tree."""

    text: str


class TreeBuilder(ExpressionBuilder):
    def __init__(self, parse_placeholder: Callable[[Span], Expression]) -> None:
        self._parse_placeholder = parse_placeholder

    # Definitions.

    def file(self, *definitions: Node | None) -> tuple[Node, ...]:
        return only(Node, definitions)

    def docstring(self, _string: Token, _newline: Token) -> None:
        """A string between definitions is a comment."""

    def import_(self, keyword: Token, path: tuple[str, ...], *rest: Token | _Names) -> Node:
        (names,) = (part for part in rest if not isinstance(part, Token))
        newline = only(Token, rest)[-1]
        return syntax.Import(spanning(keyword, newline), path, names)

    def def_(self, keyword: Token, name: Token, parameters: _Parameters, block: _Block) -> Node:
        refuse_repeats(parameters, "Give each parameter a name of its own.")
        return syntax.Def(spanning(keyword, block[-1]), name.text, parameters, *_documented(block))

    def op(
        self,
        keyword: Token,
        name: Token,
        parameters: _Parameters,
        arrow: Token,
        outputs: _Parameters,
        block: _Block,
    ) -> Node:
        refuse_repeats(parameters + outputs, "Give each parameter and output a name of its own.")
        if not outputs:
            raise SourceError(arrow.span, "an op needs an output", "Name one, as in `-> y:`.")
        for output in outputs:
            if output.default:
                hint = f"Assign `{output.name}` in the body."
                raise SourceError(output.default.span, "an output takes no default", hint)
        span = spanning(keyword, block[-1])
        return syntax.Op(span, name.text, parameters, outputs, *_documented(block))

    def grad(
        self, keyword: Token, name: Token, _saves: Token | None, saves: _Names | None, block: _Block
    ) -> Node:
        refuse_repeats(saves or (), "Save each value once.")
        _, body = _documented(block)
        return syntax.Grad(spanning(keyword, block[-1]), name.text, saves or (), body)

    def path(self, *tokens: Token) -> tuple[str, ...]:
        return tuple(token.text for token in tokens[::2])

    def names(self, *tokens: Token) -> _Names:
        return tuple(map(self.name, tokens[::2]))

    def signature(self, _open: Token, parameters: _Parameters | None, _close: Token) -> _Parameters:
        return parameters or ()

    def parameters(self, *parts: Parameter | Token) -> _Parameters:
        return only(Parameter, parts)

    def parameter(
        self,
        name: Token,
        _colon: Token | None,
        type: TensorType | None,
        _equals: Token | None,
        default: Expression | None,
    ) -> Parameter:
        return Parameter(spanning(name, default or type or name), name.text, type, default)

    # Types.

    def tensor_type(self, element: Token, *parts: syntax.Dimension | Token) -> TensorType:
        dimensions = only(syntax.Dimension, parts)
        return TensorType(spanning(element, parts[-1]), self.name(element), dimensions, False)

    def list_type(self, keyword: Token, _open: Token, item: TensorType, close: Token) -> TensorType:
        return replace(item, span=spanning(keyword, close), is_list=True)

    def dimension(self, size: Expression, _at: Token | None, position: Expression | None) -> Node:
        span = spanning(size, position or size)
        if isinstance(size, syntax.Starred):
            return syntax.Dimension(span, size.value, True, position)
        return syntax.Dimension(span, size, False, position)

    def any_dimensions(self, ellipsis: Token) -> Node:
        return syntax.Dimension(ellipsis.span, None, True, None)

    # Statements.

    def block(self, *parts: Statement | Token) -> _Block:
        return only(Statement, parts)

    def assign(self, target: Expression, _equals: Token, value: Expression, _end: Token) -> Node:
        _check_target(target)
        return syntax.Assign(spanning(target, value), target, value)

    def accumulate(self, target: Expression, _plus: Token, value: Expression, _end: Token) -> Node:
        return syntax.Accumulate(spanning(target, value), _scatter_target(target), value, None)

    def accumulate_if(
        self,
        target: Expression,
        _plus: Token,
        value: Expression,
        _if: Token,
        test: Expression,
        _end: Token,
    ) -> Node:
        return syntax.Accumulate(spanning(target, test), _scatter_target(target), value, test)

    def declare(self, name: Token, _colon: Token, type: TensorType, _end: Token) -> Node:
        return syntax.Declare(spanning(name, type), name.text, type)

    def return_(self, keyword: Token, value: Expression, _end: Token) -> Node:
        return syntax.Return(spanning(keyword, value), value)

    def unused_value(self, value: Expression, _end: Token) -> Node:
        if isinstance(value, syntax.Literal) and isinstance(value.value, str):
            return _Docstring(value.span, inspect.cleandoc(value.value))
        hint = "Assign it to a name, as in `y = ...`."
        if isinstance(value, syntax.Comparison) and value.operators[0] == "==":
            hint = "To assign, write `=`."
        raise SourceError(value.span, "this value is not used", hint)

    def if_(
        self, keyword: Token, test: Expression, then: _Block, otherwise: _Block | None
    ) -> Statement:
        otherwise = otherwise or ()
        _refuse_docstrings(then + otherwise)
        return syntax.If(spanning(keyword, (otherwise or then)[-1]), test, then, otherwise)

    def elif_(
        self, keyword: Token, test: Expression, then: _Block, otherwise: _Block | None
    ) -> _Block:
        return (self.if_(keyword, test, then, otherwise),)

    def else_(self, _keyword: Token, block: _Block) -> _Block:
        return block

    def require(
        self,
        keyword: Token,
        test: Expression,
        _comma: Token | None,
        message: tuple[Expression, ...] | None,
        end: Token,
    ) -> Node:
        if message is None:
            hint = 'The form is `require condition, "what is wrong"`.'
            raise SourceError(spanning(keyword, end), "this `require` has no message", hint)
        return syntax.Require(spanning(keyword, end), test, message)

    def message(self, *tokens: Token) -> tuple[Expression, ...]:
        strings = (token for token in tokens if token.kind == "STRING")
        return tuple(piece for string in strings for piece in self._split_at_braces(string))

    def placeholder(self, value: Expression) -> Expression:
        return value

    def _split_at_braces(self, string: Token) -> Iterator[Expression]:
        inside = between_quotes(string)
        for piece in _MESSAGE_PIECE.finditer(inside.source.text, inside.start, inside.end):
            span = Span(inside.source, *piece.span())
            if text := piece["text"]:
                yield syntax.Literal(span, unescape(text.replace("{{", "{").replace("}}", "}")))
            elif piece["code"] and piece["code"].strip():
                yield self._parse_placeholder(Span(inside.source, *piece.span("code")))
            else:
                problem = (
                    "this brace has no partner" if len(piece[0]) == 1 else "these braces are empty"
                )
                hint = "Write `{name}` to show a value, and `{{` or `}}` for a brace."
                raise SourceError(span, problem, hint)


def _documented(block: _Block) -> tuple[str | None, _Block]:
    """The docstring of a definition, and the rest of its body."""
    doc = block[0].text if isinstance(block[0], _Docstring) else None
    body = block if doc is None else block[1:]
    _refuse_docstrings(body)
    return doc, body


def _refuse_docstrings(block: _Block) -> None:
    for docstring in only(_Docstring, block):
        hint = "A docstring comes first in its definition. Elsewhere, write a `#` comment."
        raise SourceError(docstring.span, "this string is not used", hint)


def _check_target(target: Expression) -> None:
    if isinstance(target, syntax.List) and target.items:
        variables, hint = target.items, "Unpack into plain names, as in `a, b = f(x)`."
    else:
        variables = (target.value if isinstance(target, syntax.Subscript) else target,)
        hint = "Assign to a name `y`, its elements `y[i, j]`, or a gradient `x.grad`."
    for variable in variables:
        if variable_name(variable) is None:
            raise SourceError(variable.span, f"cannot assign to `{variable.span.text}`", hint)


def _scatter_target(target: Expression) -> syntax.Subscript:
    if not isinstance(target, syntax.Subscript):
        hint = "It scatters, as in `y[ids[n]] += x[n]`. For a plain sum, assign to a new name."
        raise SourceError(target.span, "`+=` needs a subscript on its left", hint)
    _check_target(target)
    return target
