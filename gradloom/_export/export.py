"""`export`: checks what is asked for, makes every file, and only then writes any."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gradloom._export import linking
from gradloom._export.description import describe
from gradloom._export.header import header_text
from gradloom._export.javascript import loader_text
from gradloom._export.names import require_symbol
from gradloom._export.object_file import export_target, object_file
from gradloom._files.writing import vet_destinations, write_files
from gradloom._process.compiling import compiling
from gradloom._tracing.signature import Signature
from gradloom._values.quoting import quoted
from gradloom.compiler.ir.graph import Graph
from gradloom.compiler.pipeline import Compilation
from gradloom.compiler.schedule.plans import Plans
from gradloom.dsl.diagnostics import Error
from gradloom.runtime.host import MAX_THREADS

DEFAULT_MAX_THREADS = 64


def export(
    graphs: Sequence[Graph],
    signatures: Sequence[Signature],
    plans: Sequence[Plans],
    path: str,
    *,
    target: str,
    max_threads: int | None,
    static: bool,
    shared: bool,
) -> list[Path]:
    """Returns the files that it wrote. The last part of `path` names them and their symbols."""
    _require_one_function(*signatures)
    if any(graph.tokens for graph in graphs):
        raise Error(
            f"export: {signatures[0].name} calls `debug_print`, which needs Python to run\n"
            "Remove the call, or return the values."
        )
    if any(plans) and target != "host":
        raise Error(
            f"export: {signatures[0].name} is tuned for this machine, not for {quoted(target)}\n"
            "Export it untuned, or for the host."
        )
    folder, name = os.path.split(path)
    require_symbol(name)
    _spare_other_json(Path(f"{path}.json"))
    cpu = export_target(target)
    max_threads = _thread_limit(max_threads, cpu.is_wasm)
    wanted = {linking.static_library: static, linking.shared_library: shared}
    links = [plan(name, cpu) for plan, is_wanted in wanted.items() if is_wanted]
    links += [linking.wasm_module(name)] if cpu.is_wasm else []

    compilations = [Compilation(graph, cpu, own) for graph, own in zip(graphs, plans)]
    with compiling(name):
        manifest = describe(name, signatures, compilations, target, max_threads)
        code = object_file(manifest, compilations)
    files = {f"{name}.o": code, f"{name}.h": header_text(manifest).encode()}
    files |= {link.product: link.run(manifest, code) for link in links}
    if cpu.is_wasm:
        files[f"{name}.mjs"] = loader_text(manifest).encode()
    files[f"{name}.json"] = manifest.encode(code)
    return _write(Path(folder), files)


def _require_one_function(first: Signature, *others: Signature) -> None:
    for this in others:
        if (first.argument_tree, first.result_tree) != (this.argument_tree, this.result_tree):
            raise Error(
                "export: one artifact holds one function at several shapes, but the arguments or "
                f"results of {first.name} and {this.name} differ in their names or nesting"
            )


def _spare_other_json(path: Path) -> None:
    """The user never typed this name, and it may be that of a model or of some settings."""
    if not os.path.isfile(path):
        return
    with suppress(OSError, ValueError, RecursionError):
        found = json.loads(path.read_bytes())
        if not isinstance(found, dict) or "gradloom" not in found:
            raise Error(
                f"cannot write {path}: it is no manifest of an export\nChoose another name."
            )


def _thread_limit(asked: int | None, is_wasm: bool) -> int:
    if asked is None:
        return 1 if is_wasm else DEFAULT_MAX_THREADS
    if type(asked) is not int or not 1 <= asked <= MAX_THREADS:
        raise Error(
            f"the most threads must be a number from 1 to {MAX_THREADS}, got {quoted(asked)}"
        )
    if is_wasm and asked > 1:
        raise Error("code for wasm32 runs on one thread")
    return asked


def _write(folder: Path, files: dict[str, bytes]) -> list[Path]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise Error(f"cannot make the folder {folder}: {reason}") from None
    paths = [folder / name for name in files]
    vet_destinations([str(path) for path in paths], ())
    write_files([(str(path), content) for path, content in zip(paths, files.values())])
    return paths
