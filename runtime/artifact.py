"""The manifest of exported code, format 1. Every later release reads what is written here."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

from gradloom.dsl.diagnostics import Error

FORMAT = 1


class Status(IntEnum):
    """What an exported C function returns."""

    OK = 0
    UNSUPPORTED_CPU = 1
    BAD_WORKSPACE = 2
    INDEX_OUT_OF_RANGE = 3
    VALUE_DOES_NOT_FIT = 4


@dataclass(frozen=True)
class Buffer:
    name: str  # as in Python, such as `params.conv.0`
    identifier: str  # as in C and JavaScript
    dtype: str  # NumPy's name
    shape: list[int]
    is_number: bool  # it was lowered as a Python number


@dataclass(frozen=True)
class Check:
    status: int
    message: list[str]  # before and after the value at fault


@dataclass(frozen=True)
class Function:
    """The graph at one set of shapes.

    `symbol` is the C function. `entry` is for loaders: `i32 entry(ptr buffers, ptr workspace,
    ptr dispatcher)` returns 0, or the position from 1 of a failed check. See `dispatch.ll`.
    """

    symbol: str
    entry: str
    inputs: list[Buffer]
    outputs: list[Buffer]
    checks: list[Check]
    is_parallel: bool
    arena_bytes: int
    scratch_bytes: int  # for each thread
    workspace_bytes: int


@dataclass(frozen=True)
class Platform:
    name: str
    triple: str
    features: list[str]


@dataclass(frozen=True)
class Manifest:
    name: str
    gradloom: str  # the release that wrote it
    target: Platform
    max_threads: int
    arguments: Any  # how the inputs nest
    results: Any
    functions: list[Function]

    def encode(self, code: bytes) -> bytes:
        fields = {"format": FORMAT, **asdict(self)}
        return json.dumps(fields | {"checksum": checksum(fields, code)}, indent=1).encode() + b"\n"


def checksum(fields: dict[str, Any], code: bytes) -> str:
    """Covers the manifest too, where a wrong size is as fatal as a wrong instruction."""
    canonical = json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()
    return f"sha256:{hashlib.sha256(canonical + code).hexdigest()}"


def read_artifact(stem: str) -> tuple[Manifest, bytes]:
    """The manifest `stem.json` and the object file `stem.o`, if they are whole and of one build."""
    try:
        fields = json.loads(_read(stem, ".json"))
        version, expected = fields["format"], fields.get("checksum")
        is_newer = version > FORMAT
    except (ValueError, TypeError, KeyError, RecursionError):
        raise Error(f"cannot load {stem}: {stem}.json is damaged, or is not a manifest") from None
    if is_newer:
        raise Error(
            f"cannot load {stem}: it has format {version}, and this Gradloom reads up to {FORMAT}\n"
            "Upgrade Gradloom, or export it again."
        )
    code = _read(stem, ".o")
    if checksum({key: fields[key] for key in fields if key != "checksum"}, code) != expected:
        raise Error(
            f"cannot load {stem}: the checksum does not match, so {stem}.o or {stem}.json is "
            "damaged, or they are from different builds\nCopy both again, or export them again."
        )
    functions = [
        _record(
            Function,
            function,
            inputs=[_record(Buffer, buffer) for buffer in function["inputs"]],
            outputs=[_record(Buffer, buffer) for buffer in function["outputs"]],
            checks=[_record(Check, check) for check in function["checks"]],
        )
        for function in fields["functions"]
    ]
    target = _record(Platform, fields["target"])
    return _record(Manifest, fields, target=target, functions=functions), code


def _record(kind: Any, fields: dict[str, Any], **parts: Any) -> Any:
    """Ignores unknown keys, so a later release can add some without a new format."""
    return kind(**{name: fields[name] for name in kind.__dataclass_fields__} | parts)


def _read(stem: str, suffix: str) -> bytes:
    try:
        return Path(stem + suffix).read_bytes()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise Error(f"cannot load {stem}: cannot read {stem}{suffix}: {reason}") from None
