"""Builds expression nodes. Each public method is a rule of the grammar, called as it is reduced.

The span of a parenthesised expression includes its parentheses.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from typing import NamedTuple, TypeVar

from gradloom.dsl import syntax
from gradloom.dsl.diagnostics import SourceError, Span
from gradloom.dsl.syntax import Expression, Node
from gradloom.dsl.tokens import Token, between_quotes, constant_value, unescape

T = TypeVar("T")
_Named = syntax.Name | syntax.Keyword | syntax.Binder | syntax.Parameter


def spanning(first: Node | Token, last: Node | Token) -> Span:
    return Span(first.span.source, first.span.start, last.span.end)


def only(kind: type[T], parts: Iterable[object]) -> tuple[T, ...]:
    """The parts of a rule that are of one class, which leaves out its punctuation."""
    return tuple(part for part in parts if isinstance(part, kind))


def refuse_repeats(named: Iterable[_Named], hint: str) -> None:
    seen = set()
    for node in named:
        if node.name in seen:
            raise SourceError(node.span, f"`{node.name}` appears twice", hint)
        seen.add(node.name)


class _Items(NamedTuple):
    nodes: tuple[Node, ...]
    has_comma: bool


class _Clause(NamedTuple):
    keyword: Token
    binders: tuple[syntax.Binder, ...]
    condition: Expression | None


class _Generator(NamedTuple):
    element: Expression
    clauses: tuple[_Clause, ...]


_Contents = _Items | _Generator


class ExpressionBuilder:
    def name(self, token: Token) -> syntax.Name:
        return syntax.Name(token.span, token.text)

    def constant(self, token: Token) -> Expression:
        return syntax.Literal(token.span, constant_value(token))

    def string(self, *strings: Token) -> Expression:
        text = "".join(unescape(between_quotes(string).text) for string in strings)
        return syntax.Literal(spanning(strings[0], strings[-1]), text)

    def starred(self, star: Token, value: Expression) -> Expression:
        return syntax.Starred(spanning(star, value), value)

    def values(self, *parts: Expression | Token) -> Expression:
        items = only(Expression, parts)
        if len(parts) == 1:
            return _single(items[0])
        return syntax.List(spanning(parts[0], parts[-1]), items)

    def unary(self, operator: Token, operand: Expression) -> Expression:
        return syntax.Unary(spanning(operator, operand), operator.text, operand)

    def binary(self, left: Expression, operator: Token, right: Expression) -> Expression:
        return syntax.Binary(spanning(left, right), operator.text, left, right)

    def comparison(self, *parts: Expression | Token) -> Expression:
        operators = tuple(" ".join(token.text.split()) for token in only(Token, parts))
        return syntax.Comparison(spanning(parts[0], parts[-1]), operators, only(Expression, parts))

    def conditional(
        self, then: Expression, _if: Token, test: Expression, _else: Token, otherwise: Expression
    ) -> Expression:
        return syntax.Conditional(spanning(then, otherwise), then, test, otherwise)

    def fallback(self, read: Expression, operator: Token, outside: Expression) -> Expression:
        if isinstance(read, syntax.Subscript) and _first_operand(outside) == outside.span:
            return syntax.Fallback(spanning(read, outside), read, outside)
        raise _unclear_fallback(read, operator, outside)

    def attribute(self, value: Expression, _dot: Token, name: Token) -> Expression:
        return syntax.Attribute(spanning(value, name), value, name.text)

    # What brackets hold.

    def contents(self, *parts: Node | Token) -> _Items:
        return _Items(only(Node, parts), has_comma=len(parts) > 1)

    def keyword(self, name: Token, _equals: Token, value: Expression) -> syntax.Keyword:
        return syntax.Keyword(spanning(name, value), name.text, value)

    def slice(self, *parts: Expression | Token) -> Expression:
        bounds: list[Expression | None] = [None, None, None]
        colons = 0
        for part in parts:
            if isinstance(part, Expression):
                bounds[colons] = part
            elif (colons := colons + 1) == len(bounds):
                hint = "The form is `x[start:stop:step]`."
                raise SourceError(part.span, "this slice has too many colons", hint)
        return syntax.Slice(spanning(parts[0], parts[-1]), *bounds)

    def generator(self, element: Node, *clauses: _Clause) -> _Generator:
        return _Generator(_single(element), clauses)

    def clause(self, keyword: Token, *parts: Node | Token | None) -> _Clause:
        condition = parts[-1] if isinstance(parts[-1], Expression) else None
        return _Clause(keyword, only(syntax.Binder, parts), condition)

    def binder(
        self, star: Token | None, name: Token, _in: Token | None, domain: Expression | None
    ) -> syntax.Binder:
        span = spanning(star or name, domain or name)
        return syntax.Binder(span, name.text, star is not None, domain)

    # The four kinds of bracket.

    def parentheses(self, opener: Token, contents: _Contents, closer: Token) -> Expression:
        items, span = _items(contents), spanning(opener, closer)
        if len(items.nodes) == 1 and not items.has_comma:
            return replace(_single(items.nodes[0]), span=span)
        return syntax.List(span, tuple(map(_element, items.nodes)))

    def brackets(self, opener: Token, contents: _Contents, closer: Token) -> Expression:
        span = spanning(opener, closer)
        if isinstance(contents, _Generator):
            return _comprehension(span, contents)
        return syntax.List(span, tuple(map(_element, contents.nodes)))

    def subscript(
        self, value: Expression, _opener: Token, contents: _Contents, closer: Token
    ) -> Expression:
        nodes = _items(contents).nodes
        items = tuple(node if isinstance(node, syntax.Slice) else _element(node) for node in nodes)
        return syntax.Subscript(spanning(value, closer), value, items)

    def call(
        self, function: Expression, _opener: Token, contents: _Contents, closer: Token
    ) -> Expression:
        span = spanning(function, closer)
        if isinstance(contents, _Generator):
            return _reduction(span, function, contents)
        keywords = only(syntax.Keyword, contents.nodes)
        refuse_repeats(keywords, "Pass each argument once.")
        arguments = tuple(_element(n) for n in contents.nodes if not isinstance(n, syntax.Keyword))
        for argument in arguments:
            if keywords and argument.span.start > keywords[0].span.start:
                message = "an argument without a name follows one with a name"
                hint = f"Name it too, or move it before `{keywords[0].span.text}`."
                raise SourceError(argument.span, message, hint)
        return syntax.Call(span, function, arguments, keywords)


def _items(contents: _Contents) -> _Items:
    if isinstance(contents, _Generator):
        hint = "Reduce with a call, `sum(x[i] for i)`, or make a list, `[n + 1 for n in sizes]`."
        raise SourceError(contents.clauses[0].keyword.span, "`for` cannot be used here", hint)
    return contents


def _element(node: Node) -> Expression:
    """An item of a list: a value, or a starred one."""
    if isinstance(node, syntax.Slice):
        hint = "Write it as `x[a:b]`. An argument is named with `=`."
        raise SourceError(node.span, "a slice can only be used in a subscript", hint)
    if not isinstance(node, Expression):
        message = "only the arguments of a call can be named"
        raise SourceError(node.span, message, "To compare, write `==`.")
    return node


def _single(node: Node) -> Expression:
    """An item that must be exactly one value."""
    if isinstance(node, syntax.Starred):
        hint = f"Remove the `*`, or write `[{node.span.text}]`."
        raise SourceError(node.span, "`*` can only unpack into a list, a call or a subscript", hint)
    return _element(node)


def _reduction(span: Span, reducer: Expression, generator: _Generator) -> Expression:
    if not isinstance(reducer, syntax.Name):
        hint = "Write it like `sum(x[i] for i)`."
        raise SourceError(reducer.span, "expected the name of a reduction", hint)
    binders = tuple(binder for clause in generator.clauses for binder in clause.binders)
    refuse_repeats(binders, "Give each index a name of its own.")
    conditions = [clause.condition for clause in generator.clauses if clause.condition]
    condition = reduce(_both, conditions) if conditions else None
    return syntax.Reduction(span, reducer, generator.element, binders, condition)


def _both(left: Expression, right: Expression) -> Expression:
    return syntax.Binary(spanning(left, right), "and", left, right)


def _comprehension(span: Span, generator: _Generator) -> Expression:
    """The grammar reads `for a, b in items` as the two binders `a` and `b in items`."""
    hint = "The form is `[f(a, b) for a, b in items if condition]`."
    clause, *others = generator.clauses
    if others:
        raise SourceError(others[0].keyword.span, "a list takes only one `for`", hint)
    last = clause.binders[-1]
    if last.domain is None:
        raise SourceError(last.span, f"expected `in` after `{last.name}`", hint)
    for binder in clause.binders:
        if binder.is_pack or (binder.domain and binder is not last):
            raise SourceError(binder.span, "expected a plain name", hint)
    refuse_repeats(clause.binders, "Give each item a name of its own.")
    names = tuple(
        syntax.Name(replace(binder.span, end=binder.span.start + len(binder.name)), binder.name)
        for binder in clause.binders
    )
    return syntax.Comprehension(span, generator.element, names, last.domain, clause.condition)


# `??` is parsed as if it bound looser than arithmetic, so arithmetic that touches it without
# parentheses turns up as one of its operands.


def _is_bare(node: syntax.Unary | syntax.Binary) -> bool:
    """Whether there are no parentheses around the node."""
    last = node.operand if isinstance(node, syntax.Unary) else node.right
    return node.span.end == last.span.end


def _first_operand(node: Expression) -> Span:
    """The `-a` of `-a * b + c`."""
    span = node.span
    while isinstance(node, syntax.Unary | syntax.Binary) and _is_bare(node):
        node = node.operand if isinstance(node, syntax.Unary) else node.left
    return replace(span, end=node.span.end)


def _last_operand(node: Expression) -> Expression:
    """The `c` of `a * b + -c`."""
    while isinstance(node, syntax.Unary | syntax.Binary) and _is_bare(node):
        node = node.operand if isinstance(node, syntax.Unary) else node.right
    return node


def _unclear_fallback(left: Expression, operator: Token, right: Expression) -> SourceError:
    read, outside = _last_operand(left), _first_operand(right)
    if not isinstance(read, syntax.Subscript):
        example = next(
            (n.span.text for n in left.walk() if isinstance(n, syntax.Subscript)), "x[i]"
        )
        hint = f"Put it straight after the read, in parentheses: `({example} ?? {outside.text})`."
        return SourceError(left.span, "the left side of `??` must be one read of a tensor", hint)
    text = operator.span.source.text
    before, after = text[left.span.start : read.span.start], text[outside.end : right.span.end]
    hint = f"Write `{before}({read.span.text} ?? {outside.text}){after}`"
    if not before:
        hint += f", or `{read.span.text} ?? ({right.span.text})`"
    return SourceError(operator.span, "`??` next to arithmetic needs parentheses", f"{hint}.")
