"""Tells this Gradloom from any other, down to one edited line of a checkout."""

from __future__ import annotations

import functools
import hashlib
import time
from collections.abc import Iterable
from pathlib import Path

from gradloom import _native, _version, compiler, runtime

# The margin covers a coarse file system clock.
_IMPORT_BEGAN = _version.IMPORTED_AT - 2


@functools.cache
def own_digest() -> str | None:
    """Of all that lies between a graph and its code. Whatever comes earlier shows in the graph."""
    folders = [Path(package.__path__[0]) for package in (compiler, runtime, _native)]
    files = [file for folder in folders for file in sorted(folder.rglob("*.py"))]
    if not files:  # a zipped or frozen application
        return None
    return sources_digest([*files, Path(_version.__file__)], _IMPORT_BEGAN)


def sources_digest(files: Iterable[Path], imported_at: float) -> str | None:
    """None if a file has changed since the import, and so is not the code that is running."""
    digest = hashlib.sha256()
    try:
        for file in files:
            digest.update(file.read_bytes() + b"\0")
            if imported_at <= file.stat().st_mtime <= time.time():
                return None
    except OSError:
        return None
    return digest.hexdigest()
