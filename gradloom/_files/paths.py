"""A path, as a caller gives it."""

from __future__ import annotations

import os

from gradloom._values.quoting import quoted
from gradloom.dsl.diagnostics import Error


def path_text(function: str, path: str | os.PathLike[str], example: str) -> str:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"{function}: `path` must be a path such as {example}, got {quoted(path)}")
    return os.fsdecode(path)
