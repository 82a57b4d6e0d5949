"""The `gradloom` command. Each subcommand is a module with `configure` and `execute`."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Sequence

from gradloom import __version__
from gradloom._cli import build, check, emit, explore, profile, run
from gradloom._cli.terminal import report, tolerate_any_encoding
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
A target is a library op, file.loom:op or file.py:function.
Its arguments are given in order, or as name=value:
  x=scores.npy      a tensor from a file
  x=f32:64x768      a type and shape (f32: is a scalar), filled at random if need be
  xs=a.npy,b.npy    several tensors
  dim=-1 pad=same   a value: a number, true, false, None, a string, or a list like [1,2]
"""

# What a shell reports for a process that SIGINT or SIGPIPE has ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    tolerate_any_encoding()
    try:
        options = _parse(argv)
        status: int = _COMMANDS[options.command].execute(options)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except (Error, OSError) as error:
        report(error)
    except MemoryError as error:
        report(Error(f"there is not enough memory. {error}".strip()))
    return 1


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="gradloom",
        description="Runs, checks, inspects and builds tensor ops and their gradients.",
        epilog=f"{_HELP}\nSee `gradloom COMMAND --help` for examples.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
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
        )
        subparser.add_argument("target", help="a library op, file.loom:op or file.py:function")
        subparser.add_argument(
            "arguments", nargs="*", default=[], metavar="[name=]value", help="its arguments"
        )
        command.configure(subparser)

    # argparse leaves over the arguments that follow an option, and numbers such as -1e-3.
    options, rest = parser.parse_known_args(argv)
    if unknown := [word for word in rest if re.match(r"-(?![\d.]|inf$)", word)]:
        commands.choices[options.command].error(f"unknown option {unknown[0]}")
    options.arguments = [*options.arguments, *rest]
    return options
