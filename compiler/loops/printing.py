"""Prints the loop IR."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from gradloom.compiler.ir.expr import TRUE, Tensor
from gradloom.compiler.ir.printing import (
    Names,
    TermPrinter,
    indented,
    printable,
    size_lines,
    type_text,
)
from gradloom.compiler.ir.provenance import in_reading_order, statements_of
from gradloom.compiler.ir.terms import Term
from gradloom.compiler.loops.ir import (
    AcrossLanes,
    Assign,
    Block,
    Branch,
    Column,
    Copy,
    For,
    If,
    Kernel,
    Lane,
    Launch,
    Line,
    Prefetch,
    Program,
    Read,
    Register,
    Repeat,
    Statement,
    Step,
    Store,
    terms_of,
)

Namer = Callable[[Tensor], str]


class _Printer(TermPrinter):
    def describe(self, term: Term) -> tuple[str, int]:
        text, precedence = super().describe(term)
        return (f"lanes({term.extent})" if isinstance(term, Lane) else text), precedence

    def describe_other(self, term: Term) -> str:
        match term:
            case Read(buffer, offset, mask):
                return self.place(buffer, offset, mask)
            case Column(buffer, offset, width, position):
                return f"block{width}({self.place(buffer, offset, TRUE)}).{position}"
            case Register(name):
                return f"%{printable(name)}"
            case AcrossLanes(reducer, vector):
                return f"{reducer}_lanes({self(vector)})"
        return super().describe_other(term)

    def place(self, buffer: Tensor, offset: Term, mask: Term) -> str:
        where = "" if mask is TRUE else f" where {self(mask)}"
        return f"{self.names(buffer)}[{self(offset)}{where}]"


def block_title(block: Block) -> str:
    """The comment that opens the code of a stage, in every form. The user's lines win."""
    statements = statements_of(block.span)
    shown = [span for span in statements if not span.source.in_library] or statements
    places = ", ".join(f"{span.source.name}:{span.line}" for span in in_reading_order(shown))
    return f"{block.title} ({places})" if places else block.title


def entry_lines(program: Program, names: Names) -> list[str]:
    def buffer_name(tensor: Tensor) -> str:
        start = f"[{program.starts[tensor]}:]" if tensor in program.starts else ""
        return names(program.buffer_of(tensor)) + start

    numbers = {kernel: number for number, kernel in enumerate(program.kernels)}
    signature = ", ".join(f"{names(tensor)}: {type_text(tensor)}" for tensor in program.arguments)
    main = [*size_lines(program.sizes.dims if program.sizes else (), program.requirements)]
    main += [f"arena {names(t)}: {type_text(t)} at {offset}" for t, offset in program.arena.items()]
    main += _step_lines(program.steps, numbers, buffer_name)
    main += [f"check {buffer_name(check.tensor)}" for check in program.checks]
    return [f"program({signature}):", *indented(main)]


def _step_lines(steps: Sequence[Step], numbers: dict[Kernel, int], names: Namer) -> Iterator[str]:
    def inner(body: Sequence[Step]) -> Iterator[str]:
        return indented([*_step_lines(body, numbers, names)] or ["pass"])

    for step in steps:
        match step:
            case Launch(kernel, arguments):
                yield f"{_call(kernel, arguments, names)}  # kernel {numbers[kernel]}"
            case Copy(target, source):
                yield f"copy {names(source)} to {names(target)}"
            case Line(template, values):
                yield f"print({', '.join([ascii(template), *map(names, values)])})"
            case Branch(condition, then, otherwise):
                yield from (f"if {names(condition)}:", *inner(then), "else:", *inner(otherwise))
            case Repeat(counter, length, condition, backwards):
                t, rows = names(counter), {**step.rows_read, **step.rows_written}
                counted = f"for {t} in 0..{length}{' backwards' * backwards}:"
                yield f"while {names(condition)}:" if condition else counted
                yield from indented([f"{names(a)} is {names(b)}[{t}]" for a, b in rows.items()])
                yield from inner(step.body)
                yield from indented([f"swap {names(a)}, {names(b)}" for a, b in step.swaps])


def program_text(program: Program) -> str:
    names = Names()
    parts = [entry_lines(program, names), *(kernel_lines(k, names) for k in program.kernels)]
    return "\n\n".join("\n".join(lines) for lines in parts) + "\n"


def _call(kernel: Kernel, buffers: Sequence[Tensor], names: Namer) -> str:
    return f"{printable(kernel.name)}({', '.join(map(names, buffers))})"


def kernel_lines(kernel: Kernel, names: Names) -> Iterator[str]:
    yield f"kernel {_call(kernel, kernel.parameters, names)}:"
    for tensor, offset in kernel.scratch.items():
        yield f"    scratch {names(tensor)}: {type_text(tensor)} at {offset}"
    yield f"    parallel for {kernel.task.name} in 0..{kernel.task.extent}:"
    yield from indented(indented(_lines(kernel.body, names)))


def _lines(statements: Sequence[Statement], names: Names) -> Iterator[str]:
    for statement in statements:
        show = _Printer(list(terms_of(statement)), names)
        yield from (f"let {definition}" for definition in show.definitions)
        match statement:
            case Assign(register, value):
                yield f"{show(register)} = {show(value)}"
            case Store(buffer, offset, value, reducer, mask):
                sign = {None: "=", "add": "+=", "mul": "*="}.get(reducer, f"{reducer}=")
                yield f"{show.place(buffer, offset, mask)} {sign} {show(value)}"
            case Prefetch(buffer, offset, lines):
                yield f"prefetch {lines} lines from {show.place(buffer, offset, TRUE)}"
            case For(var, start, stop, body):
                yield f"for {var.name} in {show(start)}..{show(stop)}:"
                yield from indented(_lines(body, names))
            case If(condition, body):
                yield f"if {show(condition)}:"
                yield from indented(_lines(body, names))
            case Block(body=body):
                yield f"# {printable(block_title(statement))}"
                yield from _lines(body, names)
                yield ""
