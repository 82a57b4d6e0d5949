"""Carries the comment that opens each stage through LLVM, which drops comments.

Each becomes a line number in debug information, and afterwards a comment again. The instructions
stay the same, though on AArch64 a function may save its registers in another order.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from gradloom.runtime import llvm

_NO_STAGE = 1  # the line of what is hoisted out of the stages; LLVM keeps 0 for itself
_UNIT = """
!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!1}
!0 = distinct !DICompileUnit(language: DW_LANG_C, file: !2, emissionKind: DebugDirectivesOnly)
!1 = !{i32 2, !"Debug Info Version", i32 3}
!2 = !DIFile(filename: "stages", directory: "")
!3 = !DISubroutineType(types: !{})
"""
_FUNCTION = (
    'distinct !DISubprogram(name: "f", file: !2, type: !3, spFlags: DISPFlagDefinition, unit: !0)'
)
_DEBUG_DIRECTIVE = re.compile(r"\s+\.(file|cfi_\w+)\b|\.?L(tmp|func_begin)\d+:")
_SECTION = re.compile(r"\s+\.(section|text|data|bss|subsections_via_symbols)\b")


def optimised_text(ir: str, machine: llvm.Machine) -> str:
    located, titles = _with_locations(ir)
    text = llvm.optimised_text(located, machine)
    numbers = dict(re.findall(r"^!(\d+) = !DILocation\(line: (\d+)", text, re.MULTILINE))
    # Of the metadata, the code still needs only the mark of a streaming store.
    needed = set(re.findall(r"!nontemporal (!\d+)", text))

    def lines() -> Iterator[tuple[str, int]]:
        for line in text.splitlines():
            if found := re.search(r",? !dbg !(\d+)", line):
                yield line.replace(found[0], ""), int(numbers.get(found[1], _NO_STAGE))
            elif not line.startswith("!") or line.partition(" ")[0] in needed:
                yield line, 0

    return _with_comments(lines(), titles, "  ; ")


def assembly(ir: str, machine: llvm.Machine) -> str:
    located, titles = _with_locations(ir)

    def lines() -> Iterator[tuple[str, int]]:
        number, is_debug_section = 0, False
        for line in llvm.assembly(located, machine).splitlines():
            if _SECTION.match(line):
                number, is_debug_section = _NO_STAGE, "debug_" in line
            if line.startswith("\t.loc\t"):
                number = int(line.split()[2])
            elif not is_debug_section and not _DEBUG_DIRECTIVE.match(line):
                number = _NO_STAGE if "Lfunc_end" in line else number
                yield line, number

    # At the start of a line, `#` opens a comment for the assembler of every target.
    return _with_comments(lines(), titles, "# ")


def _with_locations(ir: str) -> tuple[str, dict[int, str]]:
    """Also returns the comment that each line number stands for."""
    lines: list[str] = []
    titles: dict[int, str] = {}
    functions: list[str] = []
    scope, number = "", _NO_STAGE
    for line in ir.splitlines():
        if line.startswith("define") and "@kernel." in line:
            scope = f"!{4 + len(functions)}"
            functions.append(f"{scope} = {_FUNCTION}")
            line = f"{line.removesuffix('{')}!dbg {scope} {{"
        elif line in ("", "}"):
            scope, number = "" if line else scope, _NO_STAGE
        elif scope and line.startswith("  ; "):
            number = _NO_STAGE + 1 + len(titles)
            titles[number] = line.removeprefix("  ; ")
        elif scope and line.startswith(" "):
            line += f", !dbg !DILocation(line: {number}, scope: {scope})"
        lines.append(line)
    return "\n".join([*lines, _UNIT, *functions]), titles


def _with_comments(lines: Iterable[tuple[str, int]], titles: dict[int, str], marker: str) -> str:
    """As in the other forms, a comment opens the code of a stage and an empty line closes it."""
    result, current = [""], _NO_STAGE
    for line, number in lines:
        if number not in (0, current):
            result += [""] * bool(result[-1])
            result += [marker + titles[number]] if number in titles else []
            current = number
        if line or (result[-1] and current == _NO_STAGE):
            result.append(line)
    return "\n".join(result).strip("\n") + "\n"
