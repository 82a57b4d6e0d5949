"""A number of bytes, as people read it."""

from __future__ import annotations


def size_text(size: int) -> str:
    for power, unit in enumerate(["bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]):
        if size < 1024 ** (power + 1):
            return f"{size / 1024**power:.4g} {unit}"
    return "over 1024 EiB"
