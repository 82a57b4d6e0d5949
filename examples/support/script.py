"""Turns what can go wrong before any work starts into one clear line."""

import argparse
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import gradloom as gl


class BadInput(Exception):
    """A file that cannot be used. The message is for the user."""


@contextmanager
def needing_extras() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as missing:
        sys.exit(
            f"This example needs more packages ({missing}).\n"
            'Install them from the clone with: pip install -e ".[examples]"'
        )


def run(main: Callable[[], None]) -> None:
    try:
        main()
    except (BadInput, gl.Error) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def integer_from(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return integer


def non_negative(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be a finite number, 0 or more")
    return float(text)


def make_folder(path: Path) -> None:
    """At the start, so that no training is lost for want of it."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"cannot make the folder {path}: {error.strerror}") from None


def picture_path(text: str) -> Path:
    """Checked at the start, so that no training is lost to a typing error."""
    path = Path(text)
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg", ".svg", ".pdf"):
        raise argparse.ArgumentTypeError("must end in .png, .jpg, .svg or .pdf")
    is_writable = os.access(path if path.exists() else path.parent, os.W_OK)
    if path.is_dir() or not path.parent.is_dir() or not is_writable:
        raise argparse.ArgumentTypeError(f"cannot write to {path}")
    return path
