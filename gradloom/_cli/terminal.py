"""Messages for the person at the terminal. Only results go to standard output."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Mapping

from gradloom._arrays import Argument, Spec


def tolerate_any_encoding() -> None:
    """Names and quoted source lines can hold characters that the terminal lacks."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def wants_colour() -> bool:
    is_declined = bool(os.environ.get("NO_COLOR")) or os.environ.get("TERM") == "dumb"
    return sys.stdout.isatty() and not is_declined


def note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)


def report(error: Exception) -> None:
    print(f"error: {error}", file=sys.stderr)


def announce_filling(inputs: Mapping[str, Argument], is_positive: bool = False) -> None:
    floats = "between 0.1 and 0.9" if is_positive else "standard normal"
    parts = [
        f"{name} ({floats if value.dtype.kind == 'f' else '0 or 1'})"
        for name, value in inputs.items()
        if isinstance(value, Spec)
    ]
    if parts:
        note(f"seeded random data fills {', '.join(parts)}")
