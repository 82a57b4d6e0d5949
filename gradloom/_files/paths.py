"""A path, as a caller gives it."""

from __future__ import annotations

import os

from gradloom._values.quoting import quoted
from gradloom.dsl.diagnostics import Error


def path_text(function: str, path: str | os.PathLike[str], example: str) -> str:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"{function}: `path` must be a path such as {example}, got {quoted(path)}")
    try:
        is_possible = b"\0" not in os.fsencode(path)
    except UnicodeEncodeError:
        is_possible = False
    if not is_possible:
        problem = "holds a null character, or another that no file's name can"
        raise Error(f"{function}: the path {quoted(os.fspath(path))} {problem}")
    return os.fsdecode(path)
