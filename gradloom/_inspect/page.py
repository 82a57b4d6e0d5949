"""Builds the explorer: one HTML file, which fetches nothing.

The script gets its data as JSON. Only pictures and highlighted lines, which are escaped as they
are made, are markup; all else is set as text.
"""

from __future__ import annotations

import base64
import gzip
import hashlib
import html
import json
from importlib.resources import files
from string import Template
from typing import Any

from gradloom._inspect.highlighting import for_page
from gradloom._inspect.listings import FORMS, kernel_texts, summary
from gradloom._inspect.outline import Outline, Run
from gradloom._inspect.pictures import MOST_STAGES, stage_picture, whole_picture
from gradloom._inspect.profile import COLUMNS, Profile, caption, cells
from gradloom._inspect.wording import counted
from gradloom._process.progress import enter_phase
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.printing import printable, type_text
from gradloom.compiler.loops.printing import block_title
from gradloom.dsl.diagnostics import Source, Span
from gradloom.runtime.sizes import size_text

_STAGES = ("loops", "llvm", "asm")

Place = tuple[int, int]  # the number of a source, and a line in it
Json = dict[str, Any]


def page(name: str, outline: Outline, profile: Profile | None) -> str:
    assets = files(__package__)
    template, style, script = (
        assets.joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    facts = [
        counted(len(outline.kernels), "kernel"),
        counted(len(outline.runs), "call"),
        f"an arena of {size_text(outline.program.arena_bytes)}",
        *([caption(profile)] if profile else []),
    ]
    return Template(template).substitute(
        name=html.escape(printable(name)),
        facts=html.escape(" · ".join(facts)),
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=json.dumps(_data(outline, profile)).replace("<", "\\u003c"),
    )


def _data(outline: Outline, profile: Profile | None) -> Json:
    texts = {stage: kernel_texts(outline.compilation, stage) for stage in _STAGES}
    enter_phase("drawing")
    sources = _Sources()
    kernels = [
        _kernel(outline, run, {stage: texts[stage][run.number] for stage in texts}, sources)
        for run in outline.kernels
    ]
    if profile:
        table = [COLUMNS, *(cells(profile, kernel) for kernel in profile)]
    else:
        table = [COLUMNS[:2], *((str(run.number), run.name) for run in outline.kernels)]
    return {
        "kernels": kernels,
        "table": table,
        "sources": [_source(source) for source in sources.numbers],
        "picture": _packed(whole_picture(outline)),
        "isLarge": len(outline.stages) > MOST_STAGES,
        "arena": _arena(outline),
    }


class _Sources:
    def __init__(self) -> None:
        self.numbers: dict[Source, int] = {}

    def places(self, span: Span) -> list[Place]:
        number = self.numbers.setdefault(span.source, len(self.numbers))
        return [(number, span.line + k) for k in range(span.text.count("\n") + 1)]


def _source(source: Source) -> Json:
    lines = [for_page(line, "graph") for line in source.text.rstrip().split("\n")]
    return {"name": source.name, "inLibrary": source.in_library, "lines": lines}


def _kernel(outline: Outline, run: Run, texts: dict[str, str], sources: _Sources) -> Json:
    """A kernel that is shared stands for the source lines of all its launches."""
    blocks: dict[str, dict[Place, None]] = {}
    for block, position in outline.blocks(run.number):
        places = blocks.setdefault(printable(block_title(block)), {})
        for span in outline.statements(outline.runs_of[run.number], position):
            places.update(dict.fromkeys(sources.places(span)))
    code = {stage: _lines(text, stage, list(blocks)) for stage, text in texts.items()}
    return {
        "title": f"kernel {run.number}, {run.name}: {summary(outline, run)}",
        "blocks": [list(places) for places in blocks.values()],
        "details": _packed({"code": code, "picture": stage_picture(outline, [run])}),
    }


def _lines(text: str, stage: str, titles: list[str]) -> list[tuple[str, int | None]]:
    """Each line with its block, which a comment opens and an empty line closes."""
    openings = {f"{FORMS[stage].comment} {title}".strip(): k for k, title in enumerate(titles)}
    lines, block = [], None
    for line in text.rstrip().split("\n"):
        block = openings.get(line.strip(), block) if line else None
        indent = len(line) - len(line.lstrip(" "))  # half of it is enough, in a narrow pane
        lines.append((for_page(line[indent // 2 :], stage), block))
    return lines


def _arena(outline: Outline) -> Json:
    program = outline.program
    uses: dict[Tensor, list[int]] = {tensor: [] for tensor in program.arena}
    for step, run in enumerate(outline.runs):
        for tensor in uses.keys() & run.launch.arguments:
            uses[tensor].append(step)
    buffers = [
        {
            "title": f"{tensor.name}: {type_text(tensor)}, {size_text(tensor.bytes)}",
            "first": steps[0],
            "last": steps[-1],
            "offset": program.arena[tensor],
            "bytes": tensor.bytes,
            "role": _role(outline, tensor),
        }
        for tensor, steps in uses.items()
        if steps
    ]
    kernels = [run.number for run in outline.runs]
    return {"bytes": program.arena_bytes, "steps": kernels, "buffers": buffers}


def _role(outline: Outline, tensor: Tensor) -> str:
    if tensor in outline.saved:
        return "saved"
    return "backward" if tensor in outline.backward else ""


def _packed(value: object) -> str:
    """The script unpacks it only when it is shown, which keeps a large model's page light."""
    return base64.b64encode(gzip.compress(json.dumps(value).encode(), 6, mtime=0)).decode()
