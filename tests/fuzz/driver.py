"""Feeds seeded bad inputs to the parsers. Anything but a result or a `gl.Error` is a fault.

To add a target, list it in the `TARGETS` of a file named `target_*.py` in this folder.
"""

import importlib
import random
import signal
import traceback
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import gradloom as gl

HANG_SECONDS = 30  # of CPU, for an input that should take milliseconds


@dataclass(frozen=True)
class Target:
    name: str
    draw: Callable  # (random.Random) -> an input, whose `repr` tells how to repeat it
    feed: Callable  # (input, scratch folder); may raise `gl.Error`, and asserts what else must hold
    quick: int  # how many seeds the test suite runs


@dataclass(frozen=True)
class Fault:
    target: str
    seed: int
    input: object
    error: BaseException

    @property
    def kind(self):
        """The same for faults that probably have one cause."""
        place = traceback.extract_tb(self.error.__traceback__)[-1]
        return type(self.error), place.filename, place.lineno

    def __str__(self):
        shown = self.input if isinstance(self.input, str) else repr(self.input)
        trace = "".join(traceback.format_exception(self.error, limit=-6))
        return f"--- {self.target}, seed {self.seed}\n{shown[:2000]}\n{trace}"


class Hang(BaseException):
    """Not an Exception, so that the code under test cannot swallow it."""


def all_targets():
    files = sorted(Path(__file__).parent.glob("target_*.py"))
    modules = [importlib.import_module(f"fuzz.{file.stem}") for file in files]
    return {target.name: target for module in modules for target in module.TARGETS}


def attempt(target, seed, folder):
    """Returns "accepted", "refused" or a Fault."""
    input = target.draw(random.Random(f"{target.name} {seed}"))
    try:
        with _watchdog():
            try:
                target.feed(input, folder)
            except gl.Error as error:
                assert str(error).strip(), "an error must name its cause"
                return "refused"
    except (Exception, Hang) as error:  # finding these is the job
        return Fault(target.name, seed, input, error)
    return "accepted"


@contextmanager
def _watchdog():
    def give_up(_signal, _frame):
        raise Hang

    previous = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, HANG_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
