"""Finds a layer's weights by name.

Writers agree that a name ends in the weight's role, and has the layer's name or its wrapper's
before that. They differ in what else it has: `lstm/kernel`, `model/lstm/lstm_cell_1/kernel`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from gradloom._values.quoting import quoted
from gradloom.dsl.diagnostics import Error

_IN_KERAS_3 = {"depthwise_kernel": "kernel"}


@dataclass(frozen=True)
class Scope:
    """What encloses a layer."""

    names: tuple[str, ...] = ()
    wrappers: tuple[str, ...] = ()  # those right around it, from the inside out
    direction: str = ""  # in a Bidirectional: "forward" or "backward"

    def in_model(self, name: str) -> Scope:
        return Scope((*self.names, name))

    def in_wrapper(self, name: str, direction: str = "") -> Scope:
        return Scope((*self.names, name), (name, *self.wrappers), direction)


class WeightFinder:
    def __init__(self, names: Iterable[str]) -> None:
        self._by_role: dict[str, list[str]] = defaultdict(list)
        for name in names:
            self._by_role[name.removesuffix(":0").rpartition("/")[2]].append(name)

    def find(self, layer: str, role: str, scope: Scope) -> str:
        """Of several, the one that names most of the scope, and least else."""
        for ending in (role, _IN_KERAS_3.get(role, role)):
            for owner in (*scope.wrappers, layer):
                ranked = sorted(
                    (-sum(_mentions(name, outer) for outer in scope.names), name.count("/"), name)
                    for name in self._by_role[ending]
                    if _mentions(name, owner) and f"/{scope.direction}" in name
                )
                if len(ranked) > 1 and ranked[0][:2] == ranked[1][:2]:
                    rivals = f"{quoted(ranked[0][2])} or {quoted(ranked[1][2])}"
                    raise Error(f"the `{role}` of the layer {quoted(layer)} could be {rivals}")
                if ranked:
                    return ranked[0][2]
        raise Error(f"the manifest has no `{role}` for the layer {quoted(layer)}")


def _mentions(name: str, part: str) -> bool:
    return f"/{part}/" in f"/{name}"
