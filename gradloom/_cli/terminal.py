"""Messages for the person at the terminal. Only results go to standard output."""

from __future__ import annotations

import io
import sys


def tolerate_any_encoding() -> None:
    """Names and quoted source lines can hold characters that the terminal lacks."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)


def report(error: Exception) -> None:
    print(f"error: {error}", file=sys.stderr)
