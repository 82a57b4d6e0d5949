"""Writes docs/ops.md from the library's `.loom` files."""

import re
from collections.abc import Iterator
from inspect import cleandoc
from itertools import groupby, takewhile
from pathlib import Path

from gradloom.dsl.diagnostics import Source
from gradloom.dsl.modules import Definition, library_lookup, library_names
from gradloom.dsl.syntax import Op

PAGE = Path(__file__).parents[1] / "docs" / "ops.md"
INTRODUCTION = """\
# The op library

<!-- Written by `python tools/write_op_reference.py`. Edit the `.loom` files instead. -->

Each op is `gl.ops.name` in Python, and `name` in any Loom file. A parameter with a type is a
tensor, and one without is an attribute, fixed at compile time. [language.md](language.md) explains
the types, and [tensorflow-js.md](tensorflow-js.md) the conventions for padding, kinks and ties.

A gradient is *written* if the op has a `grad` rule, and otherwise *derived* from its body, through
the rules of the ops that it calls. Integers and booleans have no gradient."""


def page() -> str:
    definitions = sorted(
        filter(None, map(library_lookup, library_names())),
        key=lambda definition: (definition.module.source.name, definition.syntax.span.start),
    )
    files = {
        source: list(ops) for source, ops in groupby(definitions, key=lambda d: d.module.source)
    }
    sections = (block for source, ops in files.items() for block in section(source, ops))
    return "\n\n".join([INTRODUCTION, contents(files), *sections]) + "\n"


def contents(files: dict[Source, list[Definition]]) -> str:
    rows = ["| family | ops |", "|---|---|"]
    for source, ops in files.items():
        links = ", ".join(f"[{op.syntax.name}](#{op.syntax.name})" for op in ops)
        rows.append(f"| {family(source)} | {links} |")
    return "\n".join(rows)


def section(source: Source, ops: list[Definition]) -> Iterator[str]:
    # With its extension, the heading's anchor cannot be that of an op.
    yield f"## [{family(source)}.loom](../dsl/{source.name})"
    yield opening_comment(source)
    for op in ops:
        yield f"### {op.syntax.name}"
        yield f"`{signature(op)}`"
        yield cleandoc(op.syntax.doc or "")
        yield f"Gradient: {'written' if op.rule else 'derived'}."


def family(source: Source) -> str:
    return Path(source.name).stem


def opening_comment(source: Source) -> str:
    lines = takewhile(lambda line: line.startswith("#"), source.text.splitlines())
    return "\n".join(line.removeprefix("#").removeprefix(" ") for line in lines)


def signature(definition: Definition) -> str:
    op = definition.syntax
    assert isinstance(op, Op)
    parameters, outputs = (
        ", ".join(node.span.text for node in nodes) for nodes in (op.parameters, op.outputs)
    )
    return re.sub(r"\s+", " ", f"{op.name}({parameters}) -> {outputs}")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
