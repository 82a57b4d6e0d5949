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
from bisect import bisect
from collections.abc import Iterable
from importlib.resources import files
from string import Template
from typing import Any

from gradloom._inspect.highlighting import for_page
from gradloom._inspect.listings import FORMS, kernel_texts, summary
from gradloom._inspect.outline import Outline, Run
from gradloom._inspect.pictures import MOST_STAGES, stage_picture, whole_picture
from gradloom._inspect.profile import COLUMNS, Profile, caption, cells
from gradloom._inspect.wording import counted, shortened
from gradloom._process.progress import enter_phase
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.graph import Stage
from gradloom.compiler.ir.printing import printable, type_text
from gradloom.compiler.ir.provenance import in_reading_order, statements_of
from gradloom.compiler.loops.arena import timeline_of
from gradloom.compiler.loops.ir import Launch
from gradloom.compiler.loops.printing import block_title, kernel_lines
from gradloom.dsl.diagnostics import Source, Span
from gradloom.runtime.units import size_text

_SCRIPTS = ("elements", "keyboard", "graph", "arena", "page")  # joined into one module
_SHARED_FORMS = ("llvm", "asm")  # the loops are printed for each call
_MOST_TICKS = 6
_LONGEST_RESULTS = 80

Json = dict[str, Any]


def page(name: str, outline: Outline, profile: Profile | None) -> str:
    assets = files(__package__)
    template, style, *scripts = (
        assets.joinpath(asset).read_text("utf-8")
        for asset in ("page.html", "page.css", *(f"{script}.js" for script in _SCRIPTS))
    )
    script = "\n".join(scripts)
    at_bounds = " at the largest sizes" if outline.program.sizes else ""
    facts = [
        counted(len(outline.kernels), "kernel"),
        counted(len(outline.runs), "call"),
        f"an arena of {size_text(outline.program.arena_bytes)}{at_bounds}",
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
    shared = {form: kernel_texts(outline.compilation, form) for form in _SHARED_FORMS}
    enter_phase("drawing")
    sources = _Sources(span for stage in outline.stages for span in statements_of(stage.span))
    if profile:
        table = [COLUMNS, *(cells(profile, kernel) for kernel in profile)]
    else:
        table = [COLUMNS[:2], *((str(run.number), run.name) for run in outline.kernels)]
    return {
        "kernels": [_kernel(outline, run, shared) for run in outline.kernels],
        "calls": [_call(outline, outline.unshared(run), sources) for run in outline.runs],
        "table": table,
        "sources": sources.excerpts(),
        "picture": _packed(whole_picture(outline)),
        "isLarge": len(outline.stages) > MOST_STAGES,
        "arena": _arena(outline),
    }


class _Sources:
    """The files that statements stand in. A line of one is a place, written "file:line"."""

    def __init__(self, statements: Iterable[Span]) -> None:
        linked: dict[Source, set[int]] = {}
        for span in in_reading_order(set(statements)):
            linked.setdefault(span.source, set()).update(_line_numbers(span))
        # The user's files come first, and then those with the most to show.
        order = sorted(linked, key=lambda source: (source.in_library, -len(linked[source])))
        self._linked = {source: linked[source] for source in order}
        self._numbers = {source: number for number, source in enumerate(self._linked)}

    def places(self, stage: Stage) -> list[str]:
        spans = in_reading_order(statements_of(stage.span))
        return [self._place(span.source, line) for span in spans for line in _line_numbers(span)]

    def excerpts(self) -> list[Json]:
        return [{"name": source.name, "lines": self._excerpt(source)} for source in self._linked]

    def _excerpt(self, source: Source) -> list[tuple[str, str]]:
        """All of a user's file. Of the library's, the lines with code, each under its op's."""
        lines = dict(enumerate(source.text.rstrip().split("\n"), 1))
        shown = set(lines)
        if source.in_library:
            headers = [number for number, line in lines.items() if line[:1].isalpha()]
            linked = self._linked[source]
            shown = linked | {headers[bisect(headers, number) - 1] for number in linked}
        return [(self._place(source, n), for_page(lines[n], "graph")) for n in sorted(shown)]

    def _place(self, source: Source, line: int) -> str:
        return f"{self._numbers[source]}:{line}"


def _line_numbers(span: Span) -> range:
    return range(span.line, span.line + span.text.count("\n") + 1)


def _kernel(outline: Outline, run: Run, texts: dict[str, list[str]]) -> Json:
    return {
        "title": f"kernel {run.number}, {run.name}: {summary(outline, run)}",
        "details": _packed({form: _lines(texts[form][run.number], form, run) for form in texts}),
    }


def _call(outline: Outline, run: Run, sources: _Sources) -> Json:
    loops = _lines("\n".join(kernel_lines(run.kernel, outline.names)), "loops", run)
    return {
        "kernel": run.number,
        "results": shortened(outline.results(run), _LONGEST_RESULTS),
        "stages": [sources.places(stage) for stage in run.group.stages],
        "details": _packed({"loops": loops, "picture": stage_picture(outline, [run])}),
    }


def _lines(text: str, form: str, run: Run) -> list[tuple[str, list[int]]]:
    """Each line with its stages. A comment opens their code, and an empty line closes it."""
    openings: dict[str, list[int]] = {}  # stages with the same comment cannot be told apart
    for block, position in run.blocks:
        comment = f"{FORMS[form].comment} {printable(block_title(block))}".strip()
        openings.setdefault(comment, []).append(position)
    lines, stages = [], list[int]()
    for line in text.rstrip().split("\n"):
        stages = openings.get(line.strip(), stages) if line else []
        indent = len(line) - len(line.lstrip(" "))  # half of it is enough, in a narrow pane
        lines.append((for_page(line[indent // 2 :], form), stages))
    return lines


def _arena(outline: Outline) -> Json:
    program = outline.program
    uses: dict[Tensor, list[int]] = {tensor: [] for tensor in program.arena}
    launches, last = 0, len(outline.runs) - 1
    for step, used in timeline_of(program) if outline.runs else ():
        # A copy or the start of a loop counts for the next launch, and an end for the last.
        for tensor in used:
            uses[tensor].append(min(launches if step else max(launches - 1, 0), last))
        launches += isinstance(step, Launch)
    buffers = [
        {
            "name": outline.name_of(tensor),
            "type": type_text(tensor),
            "size": size_text(tensor.most_bytes),
            "bytes": tensor.most_bytes,
            "offset": program.arena[tensor],
            "first": min(steps),
            "last": max(steps),
            "role": _role(outline, tensor),
        }
        for tensor, steps in sorted(uses.items(), key=lambda use: -use[0].most_bytes)
        if steps
    ]
    spacing = 1 << (program.arena_bytes // _MOST_TICKS).bit_length()
    ticks = [
        (at, size_text(at) if at else "0") for at in range(0, program.arena_bytes + 1, spacing)
    ]
    return {"bytes": program.arena_bytes, "ticks": ticks, "buffers": buffers}


def _role(outline: Outline, tensor: Tensor) -> str:
    origins = outline.origins(tensor)
    if not outline.backward.isdisjoint(origins):
        return "backward"
    return "" if outline.saved.isdisjoint(origins) else "saved"


def _packed(value: object) -> str:
    """The script unpacks it only when it is shown, which keeps a large model's page light."""
    return base64.b64encode(gzip.compress(json.dumps(value).encode(), 6, mtime=0)).decode()
