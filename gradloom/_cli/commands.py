"""Parses and runs a command line. Each subcommand is a module with `configure` and `execute`."""

from __future__ import annotations

import argparse
import itertools
import re
import sys
from collections.abc import Sequence

from gradloom._cli import build, check, emit, explore, profile, run
from gradloom._cli.terminal import report, report_bug
from gradloom._cli.values import file_hint
from gradloom._system import SYSTEM
from gradloom._version import __version__
from gradloom.dsl.diagnostics import Error

_COMMANDS = {
    "run": run,
    "check": check,
    "emit": emit,
    "profile": profile,
    "explore": explore,
    "build": build,
}

_HELP = """\
A target is a library op, file.loom:op, file.py:function, model.onnx or model.json.
Its arguments are given in order, or as name=value:
  x=scores.npy      a tensor from a file
  x=all.npz:y       one array of an archive; all.npz alone gives them all, by name
  x=f32:64x768      a type and shape (f32: is a scalar), filled at random if need be
  n=1..512          a size that varies, for shapes such as f32:nx768; or min..typical..max
  xs=a.npy,b.npy    several tensors
  dim=-1 pad=same   a value: a number, true, false, None, a string, or a list like [1,2]
"""

_TAKE_TEXT = ("-o", "--output", "--kernel")
_BUG = 70  # EX_SOFTWARE


def execute(argv: Sequence[str]) -> int:
    """Returns the exit status."""
    try:
        try:
            options = _parse(argv)
            return int(_COMMANDS[options.command].execute(options))
        finally:
            sys.stdout.flush()
    except Error as error:
        report(error)
    except OSError as error:
        if SYSTEM.is_broken_pipe(error):
            raise
        place = f"{error.filename}: " if error.filename else ""
        report(Error(f"{place}{error.strerror or error}"))
    except MemoryError as error:
        report(Error(f"there is not enough memory. {error}".strip()))
    except Exception as error:  # no input may cause any other, so it is shown in full
        report_bug(error, argv)
        return _BUG
    return 1


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser, subparsers = parsers()
    # argparse would take -1e-3 for an option, and some of its versions then change the order.
    words = [
        f" {word}" if re.match(r"-([\d.]|inf$)", word) and before not in _TAKE_TEXT else word
        for before, word in itertools.pairwise(["", *argv])
    ]
    options, rest = parser.parse_known_args(words)  # it leaves over arguments that follow an option
    if unknown := [word for word in rest if word.startswith("-")]:
        lines = f"unknown option {unknown[0]}", file_hint(unknown[0])
        subparsers[options.command].error("\n".join(filter(None, lines)))
    options.arguments = [*options.arguments, *rest]
    return options


def parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """That of the whole line, and that of each subcommand."""
    parser = argparse.ArgumentParser(
        prog="gradloom",
        description="Runs, checks, inspects and builds tensor ops and their gradients.",
        epilog=f"{_HELP}\nSee `gradloom COMMAND --help` for examples.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # or a new flag could break a script
    )
    parser.add_argument("--version", action="version", version=f"gradloom {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, title="commands")
    for name, command in _COMMANDS.items():
        subparser = commands.add_parser(
            name,
            help=command.SUMMARY,
            description=command.SUMMARY,
            epilog=f"{_HELP}\nexamples:\n{command.EXAMPLES}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        subparser.add_argument("target", help="an op, a Python function or a model file")
        subparser.add_argument(
            "arguments", nargs="*", default=[], metavar="[name=]value", help="its arguments"
        )
        command.configure(subparser)
    return parser, commands.choices
