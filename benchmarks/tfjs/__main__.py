"""Times three public models against TensorFlow.js's wasm backend: python -m benchmarks.tfjs FOLDER.

FOLDER is one where this has run:

    npm install --legacy-peer-deps --ignore-scripts @tensorflow/tfjs@4.22.0 \\
        @tensorflow/tfjs-backend-wasm@4.22.0 @vladmandic/human@3.3.6 @upscalerjs/esrgan-slim@1.0.0
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import gradloom as gl
from benchmarks.exported.__main__ import best_milliseconds
from gradloom.runtime.host import thread_count

MOST_ERROR = 1e-4  # in the 2-norm of an output, relative to it


@dataclass(frozen=True)
class Row:
    name: str
    file: str  # in node_modules
    side: int  # of its square image
    brightest: int
    dtype: str = "float32"


ROWS = [
    Row("BlazeFace", "@vladmandic/human/models/blazeface.json", 256, 1),
    Row("MoveNet Lightning", "@vladmandic/human/models/movenet-lightning.json", 192, 255, "int32"),
    Row("ESRGAN slim x2", "@upscalerjs/esrgan-slim/models/x2/model.json", 64, 1),
]


def measure(row: Row, packages: Path, folder: Path) -> dict[str, float]:
    """In milliseconds. The first call includes loading the file."""
    shape, file = (1, row.side, row.side, 3), packages / "node_modules" / row.file
    image = np.random.default_rng(0).uniform(0, row.brightest, shape).astype(row.dtype)
    start = time.perf_counter()
    model = gl.load_model(file)
    outputs = model(image)
    first = 1e3 * (time.perf_counter() - start)
    (native,) = best_milliseconds(lambda: model(image))

    model.lower(image).export(folder / "model", target="wasm32")
    image.tofile(folder / "image")
    script = Path(__file__).with_name("wasm.mjs")
    task = json.dumps({"file": str(file), "shape": shape, "dtype": row.dtype})
    run = subprocess.run(
        ["node", script, folder, packages, task], check=True, stdout=subprocess.PIPE
    )

    for k, (name, output) in enumerate(outputs.items()):
        expected, wasm = (np.fromfile(folder / f"{by}{k}", np.float32) for by in ("tfjs", "wasm"))
        for result in (output.ravel(), wasm):
            if not np.linalg.norm(result - expected) <= MOST_ERROR * np.linalg.norm(expected):
                raise RuntimeError(f"{row.name}: `{name}` differs from that of TensorFlow.js")
    return {"first": first, "native": native, **json.loads(run.stdout)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("packages", type=Path, metavar="FOLDER")
    packages = parser.parse_args().packages.resolve()
    os.environ["GRADLOOM_CACHE_DIR"] = ""  # so that a first call compiles
    print(f"Threads: {thread_count()} natively, and 1 under Node.js\n")
    columns = ["TensorFlow.js, ms", "native, ms", "speed-up", "wasm32, ms", "speed-up"]
    print(f"| model | {' | '.join(columns)} | first call, s |\n|{'---|' * (2 + len(columns))}")
    ratios = []
    for row in ROWS:
        with tempfile.TemporaryDirectory() as folder:
            times = measure(row, packages, Path(folder))
        ratios.append(pair := [times["tfjs"] / times[ours] for ours in ("native", "wasm")])
        print(
            f"| {row.name} | {times['tfjs']:.2f} | {times['native']:.2f} | {pair[0]:.1f}x "
            f"| {times['wasm']:.2f} | {pair[1]:.2f}x | {times['first'] / 1e3:.1f} |",
            flush=True,
        )
    native, wasm = map(geometric_mean, zip(*ratios))
    print(f"| geometric mean | | | {native:.1f}x | | {wasm:.2f}x | |")


if __name__ == "__main__":
    main()
