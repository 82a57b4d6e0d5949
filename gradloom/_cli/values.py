"""Reads the words after a target: files, types with shapes, and plain values."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gradloom._cli.array_files import Member
from gradloom._cli.named_sizes import NamedSizes
from gradloom._values.spec import Spec
from gradloom.compiler.ir.dtypes import DTYPE_NAMES
from gradloom.dsl.builtin_names import ELEMENT_TYPES
from gradloom.dsl.diagnostics import Error

_NAMED = re.compile(r"([^\W\d][\w.]*)=(.*)", re.DOTALL)
_MEMBER = re.compile(r"(.*?\.npz):(.*)", re.DOTALL | re.IGNORECASE)  # either may hold colons
_SHAPE = re.compile(r"(\d+([xX]\d+)*)?")
_CONSTANTS = {"true": True, "false": False, "none": None}


def parse_arguments(
    words: Sequence[str], names: Sequence[str] = (), size_names: Iterable[str] = ()
) -> tuple[list[Any], dict[str, Any], NamedSizes]:
    """The positional and the named ones. A file is a Path, and a type with a shape is a Spec.

    The named ones include the sizes: those in `size_names`, and those that a shape uses.
    """
    pairs = (split_name(word, names) for word in words)
    sizes = NamedSizes({name: text for name, text in pairs if name}, size_names)
    positional, named = _parse_words(words, names, sizes)
    if sizes.in_use:  # only now is it known which words stand for sizes
        positional, named = _parse_words(words, names, sizes)
    return positional, named | sizes.in_use, sizes


def _parse_words(
    words: Sequence[str], names: Sequence[str], sizes: NamedSizes
) -> tuple[list[Any], dict[str, Any]]:
    positional: list[Any] = []
    named: dict[str, Any] = {}
    for word in words:
        name, text = split_name(word, names)
        if name in named:
            raise Error(f"`{name}` is given twice\nFor a list, write `{name}=first,second`.")
        try:
            value = parse_value(text, sizes)
        except Error as error:
            raise Error(f"in `{word:.200}`: {error}") from None
        except RecursionError:
            raise Error(f"in `{word:.40}...`: the lists nest too deeply") from None
        if name:
            named[name] = value
        else:
            positional.append(value)
    return positional, named


def split_name(word: str, names: Sequence[str]) -> tuple[str | None, str]:
    """What stands before `=` is an identifier, or one of `names`, which may hold anything."""
    if fitting := [name for name in names if word.startswith(f"{name}=")]:
        name = max(fitting, key=len)
        return name, word.removeprefix(f"{name}=")
    return (match[1], match[2]) if (match := _NAMED.fullmatch(word)) else (None, word)


def file_hint(word: str) -> str | None:
    """For a word that was taken for `name=value` or an option, if it starts with a file's name."""
    first = word.partition(",")[0]
    files = (word, first, member[1] if (member := _MEMBER.fullmatch(first)) else "")
    file = next(filter(os.path.isfile, files), None)
    return file and f"To pass the file {file}, write .{os.sep}{file}."


def parse_value(text: str, sizes: NamedSizes | None = None) -> Any:
    text, sizes = text.strip(), sizes or NamedSizes()
    if not text:
        raise Error("a value is missing")
    is_array_file = text.lower().endswith((".npy", ".npz"))
    if is_array_file and os.path.exists(text):  # its name may hold commas or brackets
        return Path(text)
    member = None if os.path.exists(text) else _MEMBER.fullmatch(text)
    if member and os.path.exists(member[1]) and "," not in member[2]:
        return Member(Path(member[1]), member[2])
    if len(parts := list(_split_at_commas(text))) > 1:
        return _parse_list(parts, sizes)
    if (size := sizes.size(text)) is not None:
        return size
    if text[0] + text[-1] in ("[]", "()"):
        return _parse_list(list(_split_at_commas(text[1:-1])), sizes)
    if len(text) > 1 and text[0] + text[-1] in ("''", '""'):
        return text[1:-1]
    if member:
        return Member(Path(os.path.expanduser(member[1])), member[2])
    if is_array_file:
        return Path(os.path.expanduser(text))  # not every shell expands the ~ of `x=~/a.npy`
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return _parse_spec(text, sizes) or _CONSTANTS.get(text.lower(), text)


def _parse_list(parts: list[str], sizes: NamedSizes) -> list[Any]:
    items = [parse_value(part, sizes) for part in (parts if parts[-1].strip() else parts[:-1])]
    if items and isinstance(items[0], Spec) and any(type(item) is int for item in items):
        raise Error("the sizes of a shape are joined by `x`, as in f32:64x768")
    return items


def _parse_spec(text: str, sizes: NamedSizes) -> Spec | None:
    dtype, colon, shape = text.partition(":")
    if colon and dtype in DTYPE_NAMES:
        if not _SHAPE.fullmatch(shape):
            if (with_names := sizes.shape(shape)) is not None:
                return Spec(with_names, dtype)
            raise Error(
                f"`{shape}` is not a shape\nJoin sizes with `x`, as in {dtype}:64x768. "
                f"A name needs a number or a range, as in n=1..512 {dtype}:nx768."
            )
        try:
            return Spec([int(size) for size in re.findall(r"\d+", shape)], dtype)
        except ValueError:  # thousands of digits
            raise Error("no array can be as large as that") from None
    if dtype.isidentifier() and shape and _SHAPE.fullmatch(shape):
        raise Error(f"`{dtype}` is not an element type\nUse one of {', '.join(ELEMENT_TYPES)}.")
    return None


def _split_at_commas(text: str) -> Iterator[str]:
    """Only at those outside brackets and quotes."""
    start = depth = 0
    for token in re.finditer(r"""'[^']*'|"[^"]*"|[][(),]""", text):
        depth += (token[0] in ("[", "(")) - (token[0] in ("]", ")"))
        if token[0] == "," and depth == 0:
            yield text[start : token.start()]
            start = token.end()
    if depth:
        raise Error("the brackets do not match\nWrite a list without spaces, or put it in quotes.")
    yield text[start:]
