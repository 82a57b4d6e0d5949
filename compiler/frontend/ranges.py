"""Finds the range of each index: from `in`, or from the axes that it subscripts on its own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from gradloom.compiler.frontend.scope import Scope, located
from gradloom.compiler.frontend.values import Array, Pack, Value, as_shape, as_size
from gradloom.compiler.ir.graph import fresh_var
from gradloom.compiler.ir.index import Var
from gradloom.dsl import syntax
from gradloom.dsl.diagnostics import SourceError
from gradloom.dsl.targets import variable_name

Evaluate = Callable[[syntax.Expression, Scope], Value]
Extents = tuple[int, ...]  # one for an index, any number for a pack


class NoRange(SourceError):
    """In a recurrence, the range may yet come from a tensor whose shape is still unknown."""


@dataclass(frozen=True)
class Use:
    """A subscripted tensor, and the names that inner loops hide at that place."""

    node: syntax.Subscript
    array: Array
    hidden: frozenset[str] = frozenset()


def bind_indices(
    binders: Sequence[syntax.Binder],
    roots: Iterable[syntax.Node | None],
    scope: Scope,
    evaluate: Evaluate,
    known_uses: Sequence[Use] = (),
) -> tuple[Scope, list[list[Var]]]:
    """A scope with the new indices, and the variables of each binder."""
    extents: dict[str, Extents] = {}
    for position, binder in enumerate(binders):
        if any(binder.name == earlier.name for earlier in binders[:position]):
            hint = f"Use a second index, and a condition such as `{binder.name} == j`."
            raise SourceError(binder.span, f"the index `{binder.name}` is named twice", hint)
        if binder.domain:
            value = evaluate(binder.domain, scope)
            with located(binder.domain.span):
                extents[binder.name] = as_shape(value) if binder.is_pack else (as_size(value),)
    if len(extents) < len(binders):
        own = frozenset(binder.name for binder in binders)
        uses = [*known_uses, *(u for r in roots if r for u in _uses(r, own, scope, evaluate))]
        extents = _Inference(binders, extents, scope).run(uses)

    variables: list[list[Var]] = []
    names: dict[str, Value] = {}
    taken = list(scope.indices)
    for binder in binders:
        sizes = extents[binder.name]
        for position, size in enumerate(sizes):
            name = f"{binder.name}{position}" if len(sizes) > 1 else binder.name
            taken.append(fresh_var(name, size, taken))
        variables.append(taken[len(taken) - len(sizes) :])
        arrays = [Array(var, is_weak=True) for var in variables[-1]]
        names[binder.name] = Pack(arrays) if binder.is_pack else arrays[0]
    return scope.binding(names, tuple(taken[len(scope.indices) :])), variables


def _uses(
    root: syntax.Node, own: frozenset[str], scope: Scope, evaluate: Evaluate
) -> Iterator[Use]:
    """The subscripted tensors whose shapes are known before the indices are."""

    def known(node: syntax.Expression, hidden: frozenset[str]) -> Value:
        """The value of an expression that needs no new index, else Ellipsis."""
        if (name := variable_name(node)) is not None:
            return ... if name in own | hidden else scope.names.get(name, ...)
        names = {part.name for part in node.walk() if isinstance(part, syntax.Name)}
        if names & (own | hidden) or not all(map(scope.knows, names)):
            return ...
        mark = scope.builder.mark()
        try:
            return evaluate(node, scope)
        except SourceError:  # it comes up again, and is reported, if that code really runs
            return ...
        finally:
            scope.builder.rewind(mark)

    pending: list[tuple[syntax.Node, frozenset[str]]] = [(root, frozenset())]
    while pending:
        node, hidden = pending.pop()
        children = list(node.children())
        match node:
            case syntax.Subscript(_, value) if isinstance(array := known(value, hidden), Array):
                yield Use(node, array, hidden)
            case syntax.Reduction(binders=binders):
                hidden |= {binder.name for binder in binders}
            case syntax.Comprehension(names=names):
                hidden |= {name.name for name in names}
            case syntax.Conditional(_, then, condition, otherwise):
                if isinstance(is_taken := known(condition, hidden), bool):
                    children = [then if is_taken else otherwise]
        pending.extend((child, hidden) for child in reversed(children))


class _Inference:
    def __init__(
        self, binders: Sequence[syntax.Binder], given: Mapping[str, Extents], scope: Scope
    ) -> None:
        self.binders = {binder.name: binder for binder in binders}
        self.given = given
        self.scope = scope
        self.found: dict[str, tuple[Extents, Use]] = {}

    def run(self, uses: list[Use]) -> dict[str, Extents]:
        # The length of one pack can settle where the axes of another begin.
        for may_guess in (False, True):
            while uses and len(left := [u for u in uses if not self._read(u, may_guess)]) < len(
                uses
            ):
                uses = left
        for name, binder in self.binders.items():
            if name not in self.given and name not in self.found:
                example = f"*{name} in shape" if binder.is_pack else f"{name} in N"
                hint = f"Give it one, as in `{example}`, or let it subscript an axis on its own."
                raise NoRange(binder.span, f"the index `{name}` has no range", hint)
        return {**{name: extents for name, (extents, _) in self.found.items()}, **self.given}

    def _read(self, use: Use, may_guess: bool) -> bool:
        """Learns what it can from one use. Returns False if its axes cannot be told apart yet."""
        items, shape = use.node.items, use.array.shape
        widths = [self._width(item, use.hidden) for item in items]
        spare = len(shape) - sum(width or 0 for width in widths)
        if widths.count(None) > 1:
            groups = use.array.groups
            if not may_guess or len(groups) != len(items):
                return False
            widths = [group if width is None else width for width, group in zip(widths, groups)]
        counts = [spare if width is None else width for width in widths]
        if spare < 0 or sum(counts) != len(shape):
            raise rank_mismatch(use.node, len(shape) - spare, shape)
        start = 0
        for item, count in zip(items, counts):
            alone = item.value if isinstance(item, syntax.Starred) else item
            if isinstance(alone, syntax.Name) and alone.name not in use.hidden:
                self._learn(
                    alone, isinstance(item, syntax.Starred), shape[start : start + count], use
                )
            start += count
        return True

    def _width(self, item: syntax.Expression, hidden: frozenset[str]) -> int | None:
        if not isinstance(item, syntax.Starred):
            return 1
        if not isinstance(item.value, syntax.Name) or (name := item.value.name) in hidden:
            return None
        if name in self.binders:
            extents = self.found[name][0] if name in self.found else self.given.get(name)
            return None if extents is None else len(extents)
        value = self.scope.names.get(name)
        return len(value) if isinstance(value, list) else None

    def _learn(self, index: syntax.Name, is_starred: bool, extents: Extents, use: Use) -> None:
        name = index.name
        if name not in self.binders or name in self.given:
            return
        if self.binders[name].is_pack != is_starred:
            hint = f"Write `*{name}` everywhere, or `{name}` everywhere."
            raise SourceError(index.span, f"`{name}` is both a pack and a single index", hint)
        earlier, first = self.found.setdefault(name, (extents, use))
        if earlier != extents:
            a, b = (list(sizes) if is_starred else sizes[0] for sizes in (earlier, extents))
            raise SourceError(
                index.span,
                f"the index `{name}` has the range {a} in `{first.node.span.text}`, "
                f"but {b} in `{use.node.span.text}`",
                f"Make the sizes agree, or choose a range with `{name} in ...`.",
            )


def rank_mismatch(node: syntax.Subscript, count: int, shape: Sequence[int]) -> SourceError:
    subscripts = "1 subscript" if count == 1 else f"{count} subscripts"
    message = f"`{node.value.span.text}` has the shape {list(shape)}, but here it has {subscripts}"
    return SourceError(
        node.span, message, "Give one for each axis. A pack, `*b`, takes any number."
    )
