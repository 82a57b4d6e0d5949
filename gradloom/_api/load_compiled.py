"""`load_compiled`: exported code as a Python function. Nothing here needs the compiler."""

from __future__ import annotations

import ctypes
import os

from gradloom._api.compiled import Compiled, Variant
from gradloom._export.nesting import decode_signature
from gradloom._files.paths import path_text
from gradloom._system.abi import is_same_platform
from gradloom.dsl.diagnostics import Error
from gradloom.dsl.numpy_types import numpy_type
from gradloom.runtime.artifact import Function, Platform, read_artifact
from gradloom.runtime.executable import Entry, Slot
from gradloom.runtime.host import host
from gradloom.runtime.loader import LoadedCode
from gradloom.runtime.native_call import native_call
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
        loaded, names = LoadedCode([code], {}), [b.name for b in manifest.functions[0].inputs]
        variants = [_variant(function, loaded) for function in manifest.functions]
        return Compiled(manifest.name, *decode_signature(manifest), names, variants, "exported")
    except Error as error:
        raise Error(f"cannot load {stem}: {error}") from None
    except RecursionError:
        raise Error(f"cannot load {stem}: {stem}.json is damaged: it nests too deeply") from None


def _require_runnable(target: Platform) -> None:
    if not is_same_platform(target.triple, host().triple):
        problem = f"it is for {target.triple}, and this machine is {host().triple}"
    elif target.triple.startswith("x86_64") and (missing := set(target.features) - host().features):
        problem = f"it needs {', '.join(sorted(missing))}, which this CPU lacks"
    else:
        return
    raise Error(f'{problem}\nExport it here with target="host".')


def _variant(function: Function, code: LoadedCode) -> Variant:
    pool = ctypes.addressof(dispatcher())  # even code for one thread hears Ctrl-C there
    inputs = [Slot(tuple(b.shape), numpy_type(b.dtype), b.is_number) for b in function.inputs]
    call = native_call(
        Entry(code, function.entry, pool),
        name=function.symbol,
        variables=function.sizes,
        names=[buffer.name for buffer in function.inputs],
        inputs=inputs,
        constants=(),
        outputs=[
            Slot(tuple(b.shape), numpy_type(b.dtype), donor=function.donors.get(k))
            for k, b in enumerate(function.outputs)
        ],
        messages=[failure.message for failure in function.failures],
        arena_bytes=function.arena_bytes,
        scratch_bytes=function.scratch_bytes,
        returns_tuple=True,
    )
    return Variant(inputs, call, [*function.donors.values()])
