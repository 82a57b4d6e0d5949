"""Gradloom against itself: the core rows, on copies of the library's ops in a user's file.

`renamed` shows that the compiler knows no op by name. `derived` also drops the `grad` rules.
The copies are made from the library's text at run time, so they cannot drift from it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from types import SimpleNamespace
from typing import NamedTuple

from numpy.random import Generator

from benchmarks.row import Array, Row, Spellings
from benchmarks.sets import core

COPIED_OPS = (
    "softmax",
    "abs",
    "depthwise_conv2d",
    "depthwise_conv2d_native_backprop_input",
    "depthwise_conv2d_native_backprop_filter",
)
PREFIX = "my_"
DEFINITION = re.compile(r"^(op|grad|def) (\w+).*?(?=^(?:op|grad|def|from) |\Z)", re.M | re.S)


class Definition(NamedTuple):
    keyword: str
    name: str
    text: str


@dataclass(frozen=True)
class Copy(Row):
    original: core.CoreRow
    rules: bool

    peers = ("library",)

    @property
    def name(self) -> str:
        return self.original.name

    def inputs(self, rng: Generator) -> list[Array]:
        return self.original.inputs(rng)

    def multiply_adds(self) -> int:
        return self.original.multiply_adds()

    def traffic(self, inputs: Sequence[Array], results: Sequence[Array]) -> int:
        return self.original.traffic(inputs, results)

    def gradloom(self) -> Spellings:
        import gradloom as gl

        module = gl.loads(copied_source(self.rules))
        ops = SimpleNamespace(**{name: getattr(module, PREFIX + name) for name in COPIED_OPS})
        return self.original.using(ops) if self.rules else self.original.using_derived(ops)

    def library(self) -> Spellings:
        return self.original.gradloom()


def copied_source(rules: bool) -> str:
    """One file with the copied ops, under new names, and the helpers that they call."""
    definitions = needed([d for d in library_definitions() if rules or d.keyword != "grad"])
    ops = "|".join(d.name for d in definitions if d.keyword == "op")
    # A `def` runs on plain numbers, where `abs` is the built-in and not the op.
    return "\n".join(
        d.text if d.keyword == "def" else re.sub(rf"(?<![\w.])({ops})\b", rf"{PREFIX}\1", d.text)
        for d in definitions
    )


def library_definitions() -> list[Definition]:
    paths = sorted((files("gradloom.dsl") / "library").iterdir(), key=lambda path: path.name)
    return [
        Definition(match[1], match[2], match[0])
        for path in paths
        if path.name.endswith(".loom")
        for match in DEFINITION.finditer(path.read_text(encoding="utf-8"))
    ]


def needed(definitions: Sequence[Definition]) -> list[Definition]:
    """Those of the copied ops and of their helpers. Other ops stay in the library."""
    helpers = {
        d.name
        for d in definitions
        if d.keyword == "def" or d.name.startswith("_") or "depthwise" in d.name
    }
    names = set(COPIED_OPS)
    while True:
        chosen = [d for d in definitions if d.name in names]
        called = helpers & {name for d in chosen for name in re.findall(r"(\w+)\(", d.text)}
        if called <= names:
            return chosen
        names |= called


RENAMED = [Copy(row, rules=True) for row in core.ROWS]
DERIVED = [Copy(row, rules=False) for row in core.ROWS]
