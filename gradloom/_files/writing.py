"""The files that a user names: vetted before any work, and written whole or not at all."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gradloom._system import SYSTEM
from gradloom.dsl.diagnostics import Error

Content = bytes | Callable[[BinaryIO], None]  # a function writes it, which saves a copy


def vet_destinations(names: Sequence[str], inputs: Iterable[Path]) -> None:
    sources = [source for source in inputs if os.path.isfile(source)]
    seen: set[Path] = set()
    for name in names:
        if _is_stream(name):
            continue
        with _writing(name):
            path = _real_path(name)
            if path.is_dir() or name.endswith(("/", os.sep)):
                raise Error(f"cannot write {name}: it is a folder\nName a file inside it.")
            if not path.parent.is_dir():
                raise Error(f"cannot write {name}: there is no folder {path.parent}")
            if path.exists() and any(map(path.samefile, sources)):
                raise Error(f"cannot write {name}: it is one of the inputs\nChoose another name.")
            if not all(os.access(each, os.W_OK) for each in (path, path.parent) if each.exists()):
                raise Error(f"cannot write {name}: permission denied")
        if path in seen:
            raise Error(f"{name} is named for two outputs")
        seen.add(path)


def write_files(files: Sequence[tuple[str, Content]]) -> None:
    """No file is replaced until all are complete under temporary names."""
    drafts: list[tuple[str, Path, Path]] = []
    try:
        for name, content in files:
            with _writing(name):
                if _is_stream(name):
                    with open(name, "ab") as stream:
                        _write(stream, content)
                    continue
                path = _real_path(name)
                draft = path.parent / f".gradloom-draft-{os.urandom(8).hex()}"
                drafts.append((name, draft, path))
                with draft.open("xb") as file:
                    with suppress(FileNotFoundError):
                        shutil.copymode(path, draft)
                    _write(file, content)
        for name, draft, path in drafts:
            with _writing(name):
                draft.replace(path)
    finally:
        for _, draft, _ in drafts:
            with suppress(OSError):
                draft.unlink()


def _real_path(name: str) -> Path:
    """Where the user's links lead. A loop of them raises."""
    try:
        return Path(os.path.realpath(name, strict=True))
    except (FileNotFoundError, NotADirectoryError):
        return Path(os.path.realpath(name))


def _write(file: BinaryIO, content: Content) -> None:
    if isinstance(content, bytes):
        file.write(content)
    else:
        content(file)


@contextmanager
def _writing(name: str) -> Iterator[None]:
    if "\0" in name:
        raise Error(f"cannot write {name!r}: a path cannot hold a null character")
    try:
        yield
    except OSError as error:
        if SYSTEM.is_broken_pipe(error):
            raise
        raise Error(f"cannot write {name}: {error.strerror or error}") from None


def _is_stream(name: str) -> bool:
    """A pipe or a device, such as /dev/null, must be written to and not replaced."""
    if name.startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/")):  # a shell may append to a file
        return True
    try:
        mode = os.stat(name).st_mode
    except (OSError, ValueError):
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))
