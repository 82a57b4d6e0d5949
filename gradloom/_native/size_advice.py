"""The Dims and the `lower` that would serve a series of calls, as Python for the user to copy."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradloom._values.trees import flatten, unflatten
from gradloom.runtime.formulas import formula_text

Shapes = tuple[tuple[int, ...], ...]  # one for each leaf of a call
History = tuple[int, ...]  # the size of one axis in each call


@dataclass(frozen=True)
class WrittenCall:
    """As the user wrote it, by position or keyword. A compile-time argument has None for a tree."""

    function: str  # Python for what has `lower`
    labels: Mapping[int | str, str]  # the name of each argument
    trees: Mapping[int | str, Any]
    settings: Hashable = None  # stands for the compile-time arguments
    remark: str = ""

    def form(self) -> object:
        """All but its sizes."""
        leaves, structure = flatten(dict(self.trees))
        types = tuple(leaf.dtype if isinstance(leaf, np.ndarray) else type(leaf) for leaf in leaves)
        return self.function, self.settings, structure, types, tuple(map(len, self.shapes()))

    def shapes(self) -> Shapes:
        leaves = flatten(dict(self.trees))[0]
        return tuple(leaf.shape if isinstance(leaf, np.ndarray) else () for leaf in leaves)


class _Source(str):
    """Shows without quotes inside a container."""

    __repr__ = str.__str__


def advice(call: WrittenCall, seen: Sequence[Shapes]) -> str:
    histories = [list(zip(*shapes)) for shapes in zip(*seen)]  # by leaf, and then by axis
    names = (name for name in _dim_names() if name not in call.labels.values())
    sizes, dims = _sizes([history for axes in histories for history in axes], names)

    def spec(leaf: Any, axes: Sequence[History]) -> Any:
        if not isinstance(leaf, np.ndarray):
            return leaf
        shape = tuple(_Source(sizes[history]) for history in axes)
        dtype = "" if str(leaf.dtype) == "float32" else f', "{leaf.dtype}"'
        return _Source(f"gl.Spec({shape}{dtype})")

    remaining, arguments = iter(histories), {}
    for key, tree in call.trees.items():
        leaves, structure = flatten(tree)
        own = list(itertools.islice(remaining, len(leaves)))
        varies = any(len(set(history)) > 1 for axes in own for history in axes)
        text = repr(unflatten(structure, map(spec, leaves, own))) if varies else call.labels[key]
        arguments[key] = text if isinstance(key, int) else f"{key}={text}"
    order = sorted(arguments, key=lambda key: key if isinstance(key, int) else len(arguments))
    listed = ", ".join(arguments[key] for key in order)
    remarks = [f"# {call.remark}"] if call.remark else []
    lines = [*dims, *remarks, f"compiled = {call.function}.lower({listed}).compile()"]
    return "\n".join(f"    {line}" for line in lines)


def _dim_names() -> Iterator[str]:
    return itertools.chain("nmk", (f"n{number}" for number in itertools.count(4)))


def _sizes(
    histories: Sequence[History], names: Iterator[str]
) -> tuple[dict[History, str], list[str]]:
    """Python for each axis, and for the Dims. Axes that changed together share one."""
    sizes: dict[History, str] = {}
    dims = []
    for base in sorted(dict.fromkeys(histories), key=lambda h: (max(h) - min(h), min(h))):
        if min(base) == max(base):
            sizes[base] = str(base[0])
        elif base not in sizes:
            name, least = next(names), min(1, *base)
            for history in histories:
                if history not in sizes and (relation := _relation(base, history)):
                    scale, offset = relation
                    scaled = name if scale == 1 else ["*", scale, name]
                    sizes[history] = formula_text(["+", scaled, offset] if offset else scaled)
                    least = min(base) if offset < 0 else least
            lower_bound = "" if least == 1 else f", min={least}"
            dims.append(
                f'{name} = gl.Dim("{name}", max={1 << max(base).bit_length()}{lower_bound})'
            )
    return sizes, dims


def _relation(base: History, other: History) -> tuple[int, int] | None:
    """The scale and the offset that make one of the other, in every call."""
    scale = (max(other) - min(other)) // (max(base) - min(base))
    offset = min(other) - scale * min(base)
    return (scale, offset) if other == tuple(scale * size + offset for size in base) else None
