"""The arguments of one call, taken apart into leaves and put together again."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gradloom._tracing.parameters import Function, parameter_names
from gradloom._values.arrays import is_float
from gradloom._values.trees import flatten, leaf_names, unflatten
from gradloom.dsl.lazy import lazy

Key = int | str  # a position or a keyword
Leaves = Mapping[int, Any]  # by their place among all the leaves


class Arguments:
    """The `static` ones have no leaves: they reach the function as they are."""

    def __init__(
        self, fn: Function, args: Sequence[Any], kwargs: Mapping[str, Any], static: Iterable[Key]
    ) -> None:
        self.fn, self.count = fn, len(args)
        trees: dict[Any, Any] = dict(enumerate(args))
        trees |= kwargs
        self.static = {key: trees.pop(key) for key in static if key in trees}
        self.trees = trees
        self.leaves, self.structure = flatten(trees)
        assert self.structure
        self.parts = self.structure[2]

    @lazy
    def labels(self) -> dict[Key, str]:
        """The name of each argument. Finding them is slow."""
        names = parameter_names(self.fn, self.count) if self.count else []
        return {k: names[k] if isinstance(k, int) else k for k in (*self.trees, *self.static)}

    @lazy
    def names(self) -> list[str]:
        """Of the leaves."""
        return [name for ns in map(leaf_names, self.parts, self.labels.values()) for name in ns]

    @property
    def floats(self) -> dict[int, Any]:
        return {place: leaf for place, leaf in enumerate(self.leaves) if is_float(leaf)}

    def named(self, leaves: Leaves) -> list[tuple[str, Any]]:
        return [(self.names[place], leaf) for place, leaf in leaves.items()]

    def like(self, leaves: Leaves) -> dict[Key, Any]:
        """The arguments' trees with these leaves, and None for any other."""
        trees: dict[Key, Any] = unflatten(self.structure, map(leaves.get, range(len(self.leaves))))
        return trees

    def call(self, replaced: Leaves) -> Any:
        given: dict[Any, Any] = (
            self.like({**dict(enumerate(self.leaves)), **replaced}) | self.static
        )
        positional = [given.pop(position) for position in range(self.count)]
        return self.fn(*positional, **given)
