"""`gradloom build`."""

from __future__ import annotations

import argparse

from gradloom._cli.invocation import Invocation, add_grad_option
from gradloom.compiler.target import TARGET_NAMES

SUMMARY = "compile ahead of time, to an object file and a C header that need no Python"
EXAMPLES = """\
  gradloom build softmax logits=f32:8x1000 --grad -o out/softmax
  gradloom build model.py:predict x=f32:1x64 --also x=f32:8x64 --target wasm32 -o out/predict
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", required=True, metavar="PATH", help="names the files and the C function"
    )
    add_grad_option(parser, cotangent="an input, y_grad")
    parser.add_argument(
        "--target", dest="cpu", default="host", metavar="CPU", help=", ".join(TARGET_NAMES)
    )
    parser.add_argument(
        "--also",
        action="append",
        nargs="+",
        default=[],
        metavar="name=value",
        help="add the function again, with these named arguments changed",
    )
    parser.add_argument(
        "--max-threads", type=int, metavar="N", help="default: 64; 1 needs no thread library"
    )
    parser.add_argument("--static", action="store_true", help="also make a static library")
    parser.add_argument("--shared", action="store_true", help="also make a shared library")


def execute(options: argparse.Namespace) -> int:
    calls = [options.arguments, *(_changed(options.arguments, also) for also in options.also)]
    first, *others = (Invocation.parse(options.target, call).lower(options.grad) for call in calls)
    written = first.export(
        options.output,
        *others,
        target=options.cpu,
        max_threads=options.max_threads,
        static=options.static,
        shared=options.shared,
    )
    print(*written, sep="\n")
    return 0


def _changed(words: list[str], changes: list[str]) -> list[str]:
    """A change takes the place of the argument of its name, which keeps the order of the inputs."""
    pending = {change.partition("=")[0]: change for change in changes}
    kept = [pending.pop(word.partition("=")[0], word) for word in words]
    return [*kept, *pending.values()]
