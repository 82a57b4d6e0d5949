"""`gradloom emit`."""

from __future__ import annotations

import argparse

from gradloom._cli.invocation import Invocation
from gradloom._cli.output_files import replacing, vet_destinations
from gradloom._lowered import STAGES

SUMMARY = "print what the compiler makes of an op, from index notation to assembly"
EXAMPLES = """\
  gradloom emit softmax logits=f32:8x1000 --grad --stage graph
  gradloom emit model.py:loss x=f32:64x768 w=f32:768x10 --stage asm -o loss.s
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--grad",
        action="store_true",
        help="add the gradient of each float input; the cotangent of y is an input, y.grad",
    )
    parser.add_argument("--stage", choices=list(STAGES), default="llvm", help="default: llvm")
    parser.add_argument("-o", "--output", metavar="FILE", help="write instead of printing")


def execute(options: argparse.Namespace) -> int:
    invocation = Invocation.parse(options.target, options.arguments)
    if options.output is not None:
        vet_destinations([options.output], invocation.files)
    text = invocation.lower(options.grad).text(options.stage).rstrip("\n")
    if options.output is None:
        print(text)
    else:
        with replacing(options.output) as file:
            file.write(f"{text}\n".encode())
    return 0
