"""Quantities and names, as people read them."""

from __future__ import annotations


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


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
