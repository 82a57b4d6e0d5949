"""Shows a caller's value in a message."""

from __future__ import annotations

_MOST_CHARACTERS = 80


def quoted(value: object) -> str:
    try:
        return repr(value)[:_MOST_CHARACTERS]
    except Exception:  # such as an integer of too many digits, or a list nested too deeply
        return f"a value of the type {type(value).__name__}"
