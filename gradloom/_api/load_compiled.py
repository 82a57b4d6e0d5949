"""`load_compiled`: exported code as a Python function. Nothing here needs the compiler."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from gradloom._export.nesting import decode_signature
from gradloom._files.paths import path_text
from gradloom._values.arrays import as_argument
from gradloom._values.trees import leaves_like, unflatten
from gradloom.dsl.diagnostics import Error
from gradloom.dsl.float_mode import in_default_float_mode
from gradloom.runtime.artifact import Buffer, Function, Manifest, Platform, read_artifact
from gradloom.runtime.call import Builtin
from gradloom.runtime.executable import Entry, Executable, Slot
from gradloom.runtime.host import host
from gradloom.runtime.loader import LoadedCode
from gradloom.runtime.pool import dispatcher


def load_compiled(path: str | os.PathLike[str]) -> Compiled:
    """Loads what `export(path)` wrote. It is machine code: load only what you would run.

    The function takes the arguments that it was lowered with, less the compile-time ones.
    """
    stem = path_text("load_compiled", path, example="out/name")
    stem = stem.removesuffix(".json").removesuffix(".o")
    try:
        manifest, code = read_artifact(stem)
        _require_runnable(manifest.target)
        return Compiled(manifest, LoadedCode([code], {}))
    except Error as error:
        raise Error(f"cannot load {stem}: {error}") from None
    except RecursionError:
        raise Error(f"cannot load {stem}: {stem}.json is damaged: it nests too deeply") from None


def _require_runnable(target: Platform) -> None:
    if _system(target.triple) != _system(host().triple):
        problem = f"it is for {target.triple}, and this machine is {host().triple}"
    elif target.triple.startswith("x86_64") and (missing := set(target.features) - host().features):
        problem = f"it needs {', '.join(sorted(missing))}, which this CPU lacks"
    else:
        return
    raise Error(f'{problem}\nExport it here with target="host".')


def _system(triple: str) -> tuple[str, bool]:
    return triple.partition("-")[0].replace("arm64", "aarch64"), "apple" in triple


class Compiled:
    def __init__(self, manifest: Manifest, code: LoadedCode) -> None:
        self.__name__, self._functions = manifest.name, manifest.functions
        self._calls = [_native_call(function, code) for function in manifest.functions]
        self._parameters, self._results = decode_signature(manifest)
        self._is_flat = not any(self._parameters.values())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        results = self._run(args) if self._is_flat and not kwargs else None
        if results is None:
            leaves = self._leaves(args, kwargs)
            if (results := self._run(leaves)) is None:
                results = self._run_converted(leaves)
        return results[0] if self._results is None else unflatten(self._results, results)

    def _run(self, leaves: Sequence[Any]) -> Any:
        for call in self._calls:
            if (results := call(*leaves)) is not None:
                return results
        return None

    def _leaves(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        given = dict(zip(self._parameters, args)) | kwargs
        if len(given) != len(args) + len(kwargs) or given.keys() != self._parameters.keys():
            raise Error(f"{self.__name__} takes each of these once: {', '.join(self._parameters)}")
        return [
            leaf
            for name, structure in self._parameters.items()
            for leaf in leaves_like(structure, given[name], f"{self.__name__}: `{name}`")
        ]

    def _run_converted(self, leaves: Sequence[Any]) -> Any:
        names = [buffer.name for buffer in self._functions[0].inputs]
        arguments = list(map(as_argument, names, leaves))
        for function, call in zip(self._functions, self._calls):
            if (results := call(*map(_as_lowered, arguments, function.inputs))) is not None:
                return results
        given = map(_describe, names, map(np.asarray, arguments))
        forms = [", ".join(_describe(b.name, b) for b in f.inputs) for f in self._functions]
        raise Error(
            "\n  ".join([f"{self.__name__} got {', '.join(given)}, but was exported for:", *forms])
        )

    def __reduce__(self) -> NoReturn:
        raise Error(f"{self!r} is machine code, and cannot be pickled. Load it in each process.")

    def __repr__(self) -> str:
        return f"<compiled {self.__name__}({', '.join(self._parameters)})>"


def _native_call(function: Function, code: LoadedCode) -> Builtin:
    pool = ctypes.addressof(dispatcher()) if function.is_parallel else None
    return Executable(
        Entry(code, function.entry, pool),
        inputs=[Slot(tuple(b.shape), np.dtype(b.dtype), b.is_number) for b in function.inputs],
        constants=(),
        outputs=[Slot(tuple(b.shape), np.dtype(b.dtype)) for b in function.outputs],
        arena_bytes=function.arena_bytes,
        scratch_bytes=function.scratch_bytes,
        returns_tuple=True,
        on_failure=lambda check, value: Error(str(value).join(function.checks[check - 1].message)),
        name=function.symbol,
    ).call


@in_default_float_mode
def _as_lowered(argument: Any, buffer: Buffer) -> Any:
    """Numbers and scalar arrays stand for each other, and an integer for a float."""
    array = np.asarray(argument)
    if array.ndim or buffer.shape or not np.can_cast(array.dtype, buffer.dtype, "same_kind"):
        return argument
    scalar = array.astype(buffer.dtype)
    if scalar.dtype.kind == "i" and scalar != array:
        return argument
    return scalar.item() if buffer.is_number else scalar


def _describe(name: str, tensor: Any) -> str:
    return f"{name}: {tensor.dtype}{list(tensor.shape)}"
