"""`gradloom build`."""

from __future__ import annotations

import argparse

from gradloom._cli.invocation import Invocation
from gradloom._cli.options import add_grad_option, add_tune_option
from gradloom._cli.targets import load_target
from gradloom._cli.values import split_name
from gradloom.compiler.target import TARGET_NAMES
from gradloom.dsl.diagnostics import Error

SUMMARY = "compile ahead of time, to an object file and a C header that need no Python"
EXAMPLES = """\
  gradloom build softmax logits=f32:8x1000 --grad -o out/softmax
  gradloom build model.py:predict x=f32:1x64 --also x=f32:8x64 --target wasm32 -o out/predict
  gradloom build softmax n=1..512 logits=f32:nx1000 -o out/softmax
  gradloom build minilm.onnx batch_size=1 sequence_length=1..512 -o out/minilm
  gradloom build resnet18.onnx images=f32:1x3x224x224 -o out/resnet
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", required=True, metavar="PATH", help="names the files and the C function"
    )
    add_grad_option(parser, cotangent="an input, y_grad")
    add_tune_option(parser)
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
    target, words = load_target(options.target), options.arguments
    invocation = Invocation.parse(target, words)
    if options.tune is not None and options.cpu != "host":
        raise Error(
            f"--tune measures this machine, so it cannot be used with --target {options.cpu}"
        )
    seconds = options.tune and options.tune / (1 + len(options.also))
    first = invocation.tuned(options.grad, seconds)
    calls = (_changed(words, also, target.argument_names) for also in options.also)
    others = [
        Invocation.parse(target, c, invocation.sizes.in_use).tuned(options.grad, seconds)
        for c in calls
    ]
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


def _changed(words: list[str], changes: list[str], names: list[str]) -> list[str]:
    """A change takes the place of the argument of its name, which keeps the order of the inputs."""
    pending: dict[str, str] = {}
    for change in changes:
        if (name := split_name(change, names)[0]) and name in pending:
            raise Error(f"--also: `{name}` is given twice\nWrite one --also for each shape.")
        pending[name or change] = change
    kept = [pending.pop(split_name(word, names)[0] or word, word) for word in words]
    return [*kept, *pending.values()]
