"""Quantities and names, as people read them."""

from __future__ import annotations

from collections.abc import Mapping

from gradloom.compiler.ir.graph import Graph


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def chosen_sizes(graph: Graph, sizes: Mapping[str, int]) -> str:
    """Each is typical, unless an array gave another."""
    origins = ("typical" if sizes[dim.name] == dim.typical else "given" for dim in graph.dims)
    return ", ".join(f"{d.name} = {sizes[d.name]} ({how})" for d, how in zip(graph.dims, origins))


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"


def shortened(name: str, length: int) -> str:
    """Keeps both ends, since the names of a model's nodes are paths that differ late."""
    if len(name) <= length:
        return name
    head = length // 3
    return f"{name[:head]}...{name[head + 3 - length :]}"
