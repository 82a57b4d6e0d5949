"""Times exported code on the core rows: python -m benchmarks.exported [--tfjs FOLDER].

FOLDER is one where `npm install @tensorflow/tfjs-core @tensorflow/tfjs-backend-wasm` has run.
"""

import argparse
import ctypes
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import gradloom as gl
from benchmarks.row import Array, Row
from benchmarks.sets import core
from gradloom._values.trees import flatten
from gradloom.runtime.host import thread_count

ROUNDS, ROUND_SECONDS = 40, 0.01


def function_of(row: Row) -> Any:
    (spelling,) = row.gradloom().values()
    if not spelling.differentiate:
        return spelling.function

    def both(*arguments: Any) -> tuple[Any, ...]:
        result, pull = gl.vjp(spelling.function, *arguments[:-1])
        return result, *pull(arguments[-1])

    return gl.jit(both)


def aligned(size: int, offset: int = 0) -> Array:
    block = np.zeros(size + 128, np.uint8)
    start = -block.ctypes.data % 64 + offset
    return block[start : start + size]


def c_call(stem: Path, inputs: list[Array], outputs: list[Array]) -> Callable[[], object]:
    """The C function in the shared library."""
    (function,) = json.loads(stem.with_suffix(".json").read_text())["functions"]
    library = ctypes.CDLL(str(stem.with_name(f"lib{stem.name}.so")))
    library[f"{stem.name}_set_threads"](thread_count())
    buffers = [*inputs, *outputs, aligned(function["workspace_bytes"])]
    pointers = [buffer.ctypes.data_as(ctypes.c_void_p) for buffer in buffers]
    call = library[stem.name]
    if status := call(*pointers):
        raise RuntimeError(f"{stem.name} returned {status}")
    return lambda: call(*pointers)


def best_milliseconds(*calls: Callable[[], object]) -> list[float]:
    """In turns, so that a busy spell of the machine falls on all of them."""
    best = [float("inf")] * len(calls)
    for _ in range(ROUNDS):
        for k, call in enumerate(calls):
            deadline = time.perf_counter() + ROUND_SECONDS
            while (start := time.perf_counter()) < deadline:
                call()
                best[k] = min(best[k], 1e3 * (time.perf_counter() - start))
    return best


def against_jit(row: Row, stem: Path) -> list[str]:
    function, inputs = function_of(row), row.inputs(np.random.default_rng(0))
    function.lower(*inputs).export(stem, shared=True)
    # Memory from the JIT's allocator, so that both write to pages of the same size.
    outputs = flatten(function(*inputs))[0]
    shifted = [aligned(output.nbytes, offset=16) for output in outputs]
    jit, exported, unaligned = best_milliseconds(
        lambda: function(*inputs), c_call(stem, inputs, outputs), c_call(stem, inputs, shifted)
    )
    return [f"{jit:.3f}", f"{exported:.3f}", f"{exported / jit:.2f}", f"{unaligned / jit:.2f}"]


def against_tfjs(row: Row, stem: Path, packages: Path) -> list[str]:
    inputs = row.inputs(np.random.default_rng(0))
    function_of(row).lower(*inputs).export(stem, target="wasm32")
    task = {"kind": type(row).__name__, "shapes": [x.shape for x in inputs], **vars(row)}
    script = Path(__file__).with_name("wasm.mjs")
    command = ["node", script, stem.with_suffix(".mjs"), packages.resolve(), json.dumps(task)]
    times = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    if "refusal" in times:
        return [f"{times['ours']:.2f}", "", times["refusal"]]
    return [f"{times['ours']:.2f}", f"{times['tfjs']:.2f}", f"{times['tfjs'] / times['ours']:.1f}x"]


def print_table(columns: list[str], measure: Callable[[Row, Path], list[str]]) -> None:
    print(f"| row | {' | '.join(columns)} |\n|{'---|' * (1 + len(columns))}")
    with tempfile.TemporaryDirectory() as folder:
        for k, row in enumerate(core.ROWS):
            cells = measure(row, Path(folder, f"row{k}"))
            print(f"| {row.name} | {' | '.join(cells)} |", flush=True)
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tfjs", type=Path, metavar="FOLDER", help="also compare under Node")
    options = parser.parse_args()
    print(f"Threads: {thread_count()}\n")
    print_table(["JIT, ms", "exported, ms", "exported / JIT", "unaligned / JIT"], against_jit)
    if options.tfjs:
        columns = ["wasm32, ms", "TensorFlow.js, ms", "speed-up"]
        print_table(columns, lambda row, stem: against_tfjs(row, stem, options.tfjs))


if __name__ == "__main__":
    main()
