"""Finds the files that hold a model's weights."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from gradloom._values.quoting import quoted
from gradloom.dsl.diagnostics import Error

_found: ContextVar[list[Path]] = ContextVar("weight files")


@contextmanager
def listing_weight_files() -> Iterator[list[Path]]:
    """Those of the models that are read meanwhile, so that no output replaces one."""
    token = _found.set([])
    try:
        yield _found.get()
    finally:
        _found.reset(token)


def file_beside(model: Path, name: str) -> Path:
    """A file that the model names, which must lie in its folder or below."""
    relative = Path(name)
    leaves = Error(f"the path {quoted(name)} of its weights leaves the model's folder")
    if relative.anchor or ".." in relative.parts or "\0" in name:
        raise leaves
    if not (file := model.parent / relative).is_file():
        raise Error(f"the file {quoted(name)} of its weights is missing")
    # In a cache of downloads, the model and its weights are links into one other folder.
    homes = model.parent.resolve(), model.resolve().parent
    if not any(map(file.resolve().is_relative_to, homes)):
        raise leaves
    _found.get([]).append(file)
    return file
