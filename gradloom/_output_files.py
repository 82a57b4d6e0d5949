"""The files that `-o` names: vetted before any work, and written whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from gradloom.dsl.diagnostics import Error


def vet_destinations(names: Sequence[str], inputs: Iterable[Path]) -> None:
    sources = [source for source in inputs if source.is_file()]
    resolved = [Path(os.path.realpath(name)) for name in names]
    for name, path in zip(names, resolved):
        if _is_stream(name):
            continue
        if path.is_dir() or name.endswith(("/", os.sep)):
            raise Error(f"cannot write {name}: it is a folder\nName a file inside it.")
        if not path.parent.is_dir():
            raise Error(f"cannot write {name}: there is no folder {path.parent}")
        if path.exists() and any(map(path.samefile, sources)):
            raise Error(f"cannot write {name}: it is one of the inputs\nChoose another name.")
        if not all(os.access(place, os.W_OK) for place in (path, path.parent) if place.exists()):
            raise Error(f"cannot write {name}: permission denied")
        if resolved.count(path) > 1:
            raise Error(f"{name} is named for two outputs")


@contextmanager
def replacing(name: str) -> Iterator[BinaryIO]:
    """A file that takes the name only once it is complete."""
    try:
        with open(name, "wb") if _is_stream(name) else _draft_of(name) as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Error(f"cannot write {name}: {error.strerror or error}") from None


@contextmanager
def _draft_of(name: str) -> Iterator[BinaryIO]:
    path = Path(os.path.realpath(name))
    draft = path.with_name(f".gradloom-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _is_stream(name: str) -> bool:
    """A pipe or a device, such as /dev/null, must be written to and not replaced."""
    return os.path.exists(name) and not os.path.isfile(name) and not os.path.isdir(name)
