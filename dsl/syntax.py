"""The syntax tree of a `.loom` file. Every node knows where it was written."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import TypeVar

from gradloom.dsl.diagnostics import Span

# The operators that are not primitive, and the library ops that they stand for on tensors.
OPERATOR_OPS = {"@": "matmul", "**": "pow"}


N = TypeVar("N", bound="Node")
T = TypeVar("T")


def once_per_node(compute: Callable[[N], T]) -> Callable[[N], T]:
    """Keeps the answer on the node, as every call of an op asks about its syntax again."""
    key = f"{compute.__module__}.{compute.__qualname__}"

    @wraps(compute)
    def recall(node: N) -> T:
        known = vars(node)
        answer: T = known[key] if key in known else known.setdefault(key, compute(node))
        return answer

    return recall


@dataclass(frozen=True, eq=False)
class Node:
    span: Span

    def __getstate__(self) -> dict[str, object]:
        """Leaves out whatever has been cached on the node."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @once_per_node
    def children(self) -> Sequence[Node]:
        children = []
        for name in self.__dataclass_fields__:
            value = getattr(self, name)
            if isinstance(value, Node):
                children.append(value)
            elif isinstance(value, tuple):
                children += [item for item in value if isinstance(item, Node)]
        return children

    def walk(self) -> Iterator[Node]:
        """This node and all below it, in source order."""
        pending: list[Node] = [self]
        while pending:
            node = pending.pop()
            yield node
            pending += node.children()[::-1]


class Expression(Node):
    pass


@dataclass(frozen=True, eq=False)
class Name(Expression):
    name: str


@dataclass(frozen=True, eq=False)
class Literal(Expression):
    value: bool | int | float | str | None


@dataclass(frozen=True, eq=False)
class List(Expression):
    """`[a, b]`, `(a, b)` or a bare `a, b`: the language has one kind of sequence."""

    items: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Starred(Expression):
    value: Expression


@dataclass(frozen=True, eq=False)
class Unary(Expression):
    operator: str  # - + ~ not
    operand: Expression


@dataclass(frozen=True, eq=False)
class Binary(Expression):
    operator: str  # + - * / // % ** @ & | ^ << >> and or
    left: Expression
    right: Expression

    def __reduce__(self) -> tuple[object, ...]:
        """Flat, as `pickle` would recurse once for each term of a long sum."""
        links = []
        node: Expression = self
        while isinstance(node, Binary):
            links.append((node.span, node.operator, node.right))
            node = node.left
        return _chain, (node, links[::-1])


def _chain(node: Expression, links: list[tuple[Span, str, Expression]]) -> Expression:
    for span, operator, right in links:
        node = Binary(span, operator, node, right)
    return node


@dataclass(frozen=True, eq=False)
class Comparison(Expression):
    """A chain such as `0 <= i < n`."""

    operators: tuple[str, ...]  # < <= > >= == != in, not in, is, is not
    operands: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Conditional(Expression):
    then: Expression
    condition: Expression
    otherwise: Expression


@dataclass(frozen=True, eq=False)
class Slice(Expression):
    start: Expression | None
    stop: Expression | None
    step: Expression | None


@dataclass(frozen=True, eq=False)
class Subscript(Expression):
    value: Expression
    items: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Fallback(Expression):
    """`read ?? outside`."""

    read: Subscript
    outside: Expression


@dataclass(frozen=True, eq=False)
class Attribute(Expression):
    value: Expression
    name: str


@dataclass(frozen=True, eq=False)
class Keyword(Node):
    name: str
    value: Expression


@dataclass(frozen=True, eq=False)
class Call(Expression):
    function: Expression
    arguments: tuple[Expression, ...]
    keywords: tuple[Keyword, ...]


@dataclass(frozen=True, eq=False)
class Binder(Node):
    """One of the names after `for`: `k`, `k in K`, `*r` or `*r in R`."""

    name: str
    is_pack: bool
    domain: Expression | None


@dataclass(frozen=True, eq=False)
class Reduction(Expression):
    """`sum(element for binders if condition)`. The binders of all `for` clauses are joined."""

    reducer: Name
    element: Expression
    binders: tuple[Binder, ...]
    condition: Expression | None


@dataclass(frozen=True, eq=False)
class Comprehension(Expression):
    """`[element for a, b in items if condition]`, which runs at compile time."""

    element: Expression
    names: tuple[Name, ...]
    items: Expression
    condition: Expression | None


@dataclass(frozen=True, eq=False)
class Dimension(Node):
    """An entry of a shape: `N`, `2 * N`, `*B`, `N @ dim`, `*R @ axis`, or `...`.

    `...` is a pack whose size is None.
    """

    size: Expression | None
    is_pack: bool
    position: Expression | None


@dataclass(frozen=True, eq=False)
class TensorType(Node):
    """`T[*B, N]`, or `list[T[*B, N]]` for any number of such tensors."""

    element: Name
    dimensions: tuple[Dimension, ...]
    is_list: bool


class Statement(Node):
    pass


@dataclass(frozen=True, eq=False)
class Assign(Statement):
    """`target = value`.

    The target is a Name, an Attribute `x.grad`, a List of these, or a Subscript of one of the first
    two. There, `t in N` is a Comparison and `*i in shape` is a Starred Comparison.
    """

    target: Expression
    value: Expression


@dataclass(frozen=True, eq=False)
class Accumulate(Statement):
    """`target += value`, with an optional trailing `if condition`."""

    target: Subscript
    value: Expression
    condition: Expression | None


@dataclass(frozen=True, eq=False)
class Declare(Statement):
    """`y: T[count, D]`, which gives the type and shape of a tensor that is assigned later."""

    name: str
    type: TensorType


@dataclass(frozen=True, eq=False)
class Require(Statement):
    """The message is split at its braces, into Literal strings and expressions."""

    condition: Expression
    message: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class If(Statement):
    condition: Expression
    then: tuple[Statement, ...]
    otherwise: tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Return(Statement):
    value: Expression


@dataclass(frozen=True, eq=False)
class Parameter(Node):
    """A parameter or an output. One with a type is a tensor; `= None` makes it optional."""

    name: str
    type: TensorType | None
    default: Expression | None


@dataclass(frozen=True, eq=False)
class Def(Node):
    name: str
    parameters: tuple[Parameter, ...]
    doc: str | None
    body: tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Op(Node):
    name: str
    parameters: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    doc: str | None
    body: tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Grad(Node):
    name: str
    saves: tuple[Name, ...]
    body: tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Import(Node):
    """`from folder.file import a, b`, relative to the importing file."""

    path: tuple[str, ...]
    names: tuple[Name, ...]


@dataclass(frozen=True, eq=False)
class File(Node):
    definitions: tuple[Import | Def | Op | Grad, ...]
