"""The text of each form of a program, with a heading over each kernel."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from gradloom._inspect import origins
from gradloom._inspect.outline import Outline, Run
from gradloom._inspect.wording import counted
from gradloom._native.machine_code import generated, machine_for, scheduled, simplified
from gradloom._values.quoting import quoted
from gradloom.compiler.codegen.module import emit_module
from gradloom.compiler.ir.printing import Names, graph_text, node_lines, printable
from gradloom.compiler.ir.provenance import in_reading_order, statements_of
from gradloom.compiler.loops.ir import Program
from gradloom.compiler.loops.printing import program_text
from gradloom.compiler.mlir.module import module_text
from gradloom.compiler.pipeline import Compilation
from gradloom.dsl.diagnostics import Error, Span, suggest
from gradloom.runtime.units import size_text


@dataclass(frozen=True)
class Form:
    """How a form is printed, and the patterns for the first line of a kernel and for its end."""

    text: Callable[[Compilation, Program], str]
    comment: str
    opening: str
    closing: str


def _llvm(compilation: Compilation, program: Program) -> str:
    if program is compilation.program:
        return generated(compilation)
    return emit_module(program, compilation.target)


def _optimised(compilation: Compilation, program: Program) -> str:
    return origins.optimised_text(_llvm(compilation, program), machine_for(compilation.target))


def _assembly(compilation: Compilation, program: Program) -> str:
    return origins.assembly(_llvm(compilation, program), machine_for(compilation.target))


def _mlir(compilation: Compilation, program: Program) -> str:
    return module_text(program, compilation.constants if program is compilation.program else {})


FORMS = {
    "loops": Form(lambda _, program: program_text(program), "#", "kernel ", r"(?=kernel )|\Z"),
    "llvm": Form(_llvm, ";", r"define .*@kernel\.", "}"),
    "llvm-opt": Form(_optimised, ";", r"define .*@kernel\.", "}"),
    "asm": Form(_assembly, "#", r"_?kernel\.[\w.]+:", r"(?=\.?Lfunc_end)|\tend_function"),
    "mlir": Form(_mlir, "//", r"func\.func private @kernel\.", "}"),
}
STAGES = ("graph", *FORMS)


def listing(compilation: Compilation, stage: str, kernel: int | str | None = None) -> str:
    if not isinstance(stage, str) or stage not in STAGES:
        hint = suggest(str(stage), STAGES) or ""
        raise Error(
            f"there is no stage {quoted(stage)}; there are {', '.join(STAGES)}. {hint}".strip()
        )
    if stage == "graph" and kernel is None:
        return graph_text(simplified(compilation))
    program, outline = scheduled(compilation), Outline(compilation)
    runs = outline.kernels if kernel is None else [outline.find(kernel)]
    if stage == "graph":
        stages = "".join(f"{line}\n" for line in node_lines(runs[0].group.nodes, Names()))
        return _heading(outline, runs[0], "#") + stages
    form = FORMS[stage]
    text = form.text(compilation, program) if kernel is None else _alone(outline, runs[0], form)
    headings = (_heading(outline, run, form.comment) for run in runs)
    return re.sub(f"^(?={form.opening})", lambda _: next(headings), text, flags=re.MULTILINE)


def kernel_texts(compilation: Compilation, stage: str) -> list[str]:
    """The code of each kernel, and nothing around it."""
    form = FORMS[stage]
    pattern = f"^{form.opening}(?:.*\n)+?(?:{form.closing})"
    return re.findall(pattern, form.text(compilation, scheduled(compilation)), re.MULTILINE)


def _alone(outline: Outline, run: Run, form: Form) -> str:
    """A complete program of one kernel, which keeps its number."""
    whole, arguments = outline.program, run.launch.arguments
    if whole.sizes and whole.sizes.buffer not in arguments:
        arguments += (whole.sizes.buffer,)
    program = replace(
        whole, arguments=arguments, arena={}, steps=(run.launch,), aliases={}, checks=()
    )
    text = form.text(outline.compilation, program)
    return re.sub(r"(?<=kernel[. ])0(?=\.|$)", str(run.number), text, flags=re.MULTILINE)


def summary(outline: Outline, run: Run) -> str:
    kernel = run.kernel
    count = kernel.task.extent
    tasks = counted(count, "task") if isinstance(count, int) else f"{count} tasks"
    places = Counter(each.place for each in outline.runs_of[run.number])
    facts = [*(f"{counted(n, 'call')} {place}".rstrip() for place, n in places.items()), tasks]
    if kernel.scratch:
        facts.append(f"{size_text(kernel.scratch_bytes)} of scratch")
    return ", ".join(facts)


def _heading(outline: Outline, run: Run, comment: str) -> str:
    def lines() -> Iterator[str]:
        yield f"kernel {run.number}, {run.name}: {summary(outline, run)}"
        yield from [f"  {run.group.tiles_text}"] * bool(run.group.tiles_text)
        for block, position in run.blocks:
            yield f"  {block.title}"
            stages = (each.group.stages[position] for each in outline.runs_of[run.number])
            statements = {span for stage in stages for span in statements_of(stage.span)}
            yield from (f"      {_quoted(span)}" for span in in_reading_order(statements))

    return "".join(f"{comment} {printable(line)}\n" for line in lines())


def _quoted(span: Span) -> str:
    lines = span.source.text.split("\n")[span.line - 1 : span.line + span.text.count("\n")]
    return f"{span.source.name}:{span.line}  {' '.join(map(str.strip, lines))}"
