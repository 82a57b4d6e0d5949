"""Which names a statement assigns, and which indices its left side introduces."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from gradloom.dsl import syntax
from gradloom.dsl.diagnostics import SourceError

Mention = tuple[syntax.Expression, syntax.Node | None]


def variable_name(node: syntax.Node) -> str | None:
    """`x` for x, and `x.grad` for x.grad, which a rule treats as one name."""
    match node:
        case syntax.Name(_, name):
            return name
        case syntax.Attribute(_, syntax.Name(_, name), "grad"):
            return f"{name}.grad"
    return None


def assigned_variables(target: syntax.Expression) -> list[tuple[str, syntax.Expression]]:
    """Each name on the left side of a statement, with the node that spells it."""
    if isinstance(target, syntax.List):
        return [found for item in target.items for found in assigned_variables(item)]
    node = target.value if isinstance(target, syntax.Subscript) else target
    return [(str(variable_name(node)), node)]


def assigned_names(target: syntax.Expression) -> list[str]:
    return [name for name, _ in assigned_variables(target)]


@syntax.once_per_node
def assignments_in(statement: syntax.Statement) -> Sequence[syntax.Assign | syntax.Accumulate]:
    """The statement itself, or those in the branches of an `if`."""
    nodes = statement.walk() if isinstance(statement, syntax.If) else [statement]
    return [node for node in nodes if isinstance(node, syntax.Assign | syntax.Accumulate)]


def as_binder(item: syntax.Expression) -> syntax.Binder | None:
    """Reads `i`, `i in N`, `*b` or `*b in shape`."""
    is_pack = isinstance(item, syntax.Starred)
    match item.value if isinstance(item, syntax.Starred) else item:
        case syntax.Name(span, name):
            return syntax.Binder(span, name, is_pack, None)
        case syntax.Comparison(_, ("in",), (syntax.Name(span, name), domain)):
            return syntax.Binder(span, name, is_pack, domain)
    return None


def target_binders(target: syntax.Subscript) -> list[syntax.Binder]:
    binders = []
    for item in target.items:
        if (binder := as_binder(item)) is None:
            hint = "To write to computed positions, declare the tensor's shape and use `+=`."
            raise SourceError(item.span, "the left side of `=` takes plain indices", hint)
        binders.append(binder)
    return binders


@syntax.once_per_node
def free_names(root: syntax.Node) -> Sequence[Mention]:
    """Each variable that no loop inside `root` binds, with the node around it."""
    return list(_find_free_names(root))


@syntax.once_per_node
def names_read(root: syntax.Node) -> Sequence[str]:
    return list(dict.fromkeys(str(variable_name(node)) for node, _ in free_names(root)))


def _find_free_names(root: syntax.Node) -> Iterator[Mention]:
    pending: list[tuple[syntax.Node, syntax.Node | None, frozenset[str]]] = [
        (root, None, frozenset())
    ]
    while pending:
        node, parent, bound = pending.pop()
        if (name := variable_name(node)) is not None:
            if name not in bound and isinstance(node, syntax.Expression):
                yield node, parent
            continue
        children = [(child, bound) for child in node.children()]
        match node:
            case syntax.Reduction(_, _, element, binders, condition):
                inner = bound | {binder.name for binder in binders}
                children = [(part, inner) for part in (element, condition) if part]
                children += [(binder.domain, bound) for binder in binders if binder.domain]
            case syntax.Comprehension(_, element, names, items, condition):
                inner = bound | {name.name for name in names}
                children = [(part, inner) for part in (element, condition) if part]
                children.append((items, bound))
        pending.extend((child, node, hidden) for child, hidden in reversed(children))


def scatter_binders(
    statement: syntax.Accumulate, is_defined: Callable[[str], bool]
) -> tuple[syntax.Subscript, list[syntax.Binder]]:
    """The indices of `+=` are its new names. Also returns its target, less any `in N`."""
    binders: dict[str, syntax.Binder] = {}
    items: list[syntax.Expression] = []
    for item in statement.target.items:
        if (binder := as_binder(item)) and binder.domain:
            binders[binder.name] = binder
            name = syntax.Name(binder.span, binder.name)
            item = syntax.Starred(item.span, name) if binder.is_pack else name
        items.append(item)
    target = replace(statement.target, items=tuple(items))

    roots = [*items, statement.value, *filter(None, [statement.condition])]
    for node, parent in (found for root in roots for found in free_names(root)):
        is_operand = not (
            (isinstance(parent, syntax.Call) and parent.function is node)
            or (isinstance(parent, syntax.Subscript | syntax.Attribute) and parent.value is node)
        )
        if isinstance(node, syntax.Name) and is_operand and not is_defined(node.name):
            is_pack = isinstance(parent, syntax.Starred)
            if node.name not in binders or (is_pack and not binders[node.name].is_pack):
                binders[node.name] = syntax.Binder(node.span, node.name, is_pack, None)
    return target, list(binders.values())
