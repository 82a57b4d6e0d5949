"""Reads a `.loom` file, whichever editor saved it."""

from __future__ import annotations

import json
import os
from pathlib import Path

from gradloom.dsl.diagnostics import Source, UnplacedError, suggest
from gradloom.dsl.limits import LONGEST_SOURCE


class UnreadableFile(UnplacedError):
    """A `.loom` file, which an import may have named."""


def read_source(path: Path) -> Source:
    data = _read_bytes(path)
    text = _decode(data)
    if "\0" in text:
        hint = "Save Loom source as UTF-8 text. A model is opened with `gl.load_model`."
        raise UnreadableFile(f"{path} is not a text file", hint)
    check_source_size(str(path), len(data))
    return Source(str(path), text)


def read_import(path: Path) -> Source:
    """A user may name a pipe, but a file may not: reading one can wait for ever."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise UnreadableFile(f"{path} is not an ordinary file", "Import from a `.loom` file.")
    return read_source(path)


def check_source_size(name: str, size: int) -> None:
    if size > LONGEST_SOURCE:
        message = f"{name} is larger than {LONGEST_SOURCE >> 20} MiB"
        raise UnreadableFile(message, "Split it into files, and pass data as tensors.")


def _read_bytes(path: Path) -> bytes:
    try:
        if path.is_dir():
            raise UnreadableFile(f"{path} is a directory", "Name a `.loom` file inside it.")
        with path.open("rb") as file:
            return file.read(LONGEST_SOURCE + 1)  # enough to tell that it is too large
    except FileNotFoundError:
        neighbours = (neighbour.name for neighbour in path.parent.glob("*.loom"))
        hint = suggest(path.name, neighbours) or f"It was looked for in {path.absolute().parent}."
        raise UnreadableFile(f"there is no file {path}", hint) from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        hint = "Check the path and its permissions."
        raise UnreadableFile(f"cannot read {path}: {reason}", hint) from None


def _decode(data: bytes) -> str:
    """JSON's rule tells the forms of Unicode apart. Windows-1252 is what older editors save."""
    if (encoding := json.detect_encoding(data)) != "utf-8":
        return data.decode(encoding, errors="replace")
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return data.decode("windows-1252", errors="replace")
