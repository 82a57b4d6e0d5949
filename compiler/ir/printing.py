"""Prints expressions and graphs in the index notation that users write."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from gradloom.compiler.ir.control import Cond, Loop
from gradloom.compiler.ir.debug_print import Print
from gradloom.compiler.ir.dtypes import F32
from gradloom.compiler.ir.expr import (
    TRUE,
    Apply,
    Const,
    Load,
    NonNegative,
    Tensor,
    inside,
    number_of,
)
from gradloom.compiler.ir.graph import Call, Control, Graph, Node, Scan, Stage
from gradloom.compiler.ir.index import Dim, Index, Opaque, linear
from gradloom.compiler.ir.join import Join, Split
from gradloom.compiler.ir.notation import (
    AND,
    ATOM,
    BIT_AND,
    BIT_OR,
    BIT_XOR,
    CHOICE,
    COMPARE,
    NOT,
    PRODUCT,
    SHIFT,
    SIGN,
    SUM,
    Text,
    bracketed,
)
from gradloom.compiler.ir.sizes import is_size
from gradloom.compiler.ir.terms import Term, postorder
from gradloom.compiler.ir.update import Update

_INFIX = {
    "and": ("and", AND),
    "lt": ("<", COMPARE),
    "le": ("<=", COMPARE),
    "eq": ("==", COMPARE),
    "bit_or": ("|", BIT_OR),
    "bit_xor": ("^", BIT_XOR),
    "bit_and": ("&", BIT_AND),
    "shift_left": ("<<", SHIFT),
    "shift_right": (">>", SHIFT),
    "add": ("+", SUM),
    "sub": ("-", SUM),
    "mul": ("*", PRODUCT),
    "div": ("/", PRODUCT),
    "floordiv": ("//", PRODUCT),
    "mod": ("%", PRODUCT),
}
_FUNCTIONS = {"min": "minimum", "max": "maximum", "shift_right_logical": "shift_right"}
_ASSIGNMENTS = {"set": "=", "add": "+=", "mul": "*=", "min": "min=", "max": "max="}
_REDUCERS = {"add": "sum", "mul": "prod", "min": "min", "max": "max"}
# A shared subexpression that prints longer than this gets a name.
_LONGEST_REPEAT = 48


def printable(text: str) -> str:
    """A user's text, which then cannot end a comment or command a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


class Names:
    """Gives each tensor its own name: the second `t` is `t.2`."""

    def __init__(self) -> None:
        self._names: dict[Tensor, str] = {}
        self._uses: Counter[str] = Counter()
        self._taken: set[str] = set()

    def __call__(self, tensor: Tensor) -> str:
        if tensor not in self._names:
            name = stem = printable(tensor.name)
            while name in self._taken:
                self._uses[stem] += 1
                name = f"{stem}.{self._uses[stem] + 1}"
            self._names[tensor] = name
            self._taken.add(name)
        return self._names[tensor]

    def listed(self, tensors: Iterable[Tensor]) -> str:
        return ", ".join(map(self, tensors))


class TermPrinter:
    """Prints the terms of one statement. `definitions` holds the long ones that they share."""

    def __init__(self, roots: Sequence[Term], names: Callable[[Tensor], str]) -> None:
        self.names = names
        self.definitions: list[str] = []
        self._texts: dict[Term, Text] = {}
        terms = list(postorder(roots))
        uses = Counter(child for term in terms for child in term.children)
        for term in terms:
            text, _ = self._texts[term] = self.describe(term)
            if uses[term] > 1 and len(text) > _LONGEST_REPEAT:
                name = f"${len(self.definitions) + 1}"
                self.definitions.append(f"{name} = {text}")
                self._texts[term] = name, ATOM

    def __call__(self, term: Term, precedence: int = CHOICE) -> str:
        return bracketed(self._texts.get(term) or self.describe(term), precedence)

    def describe(self, term: Term) -> Text:
        match term:
            case Opaque(Apply("cast", (value,))) | Opaque(value):
                return self._texts.get(value) or self.describe(value)
            case Index():
                return term.written(self)
            case Const(value, dtype):
                return str(dtype.numpy.type(value) if dtype is F32 else value), SIGN
            case NonNegative(index):
                return self._inequality(index), COMPARE
            case Load(tensor, subscripts):
                text = self.element(tensor, subscripts)
                is_inside = inside(subscripts, tensor.shape) is TRUE
                return (text if is_inside else f"({text} ?? 0)"), ATOM
            case Apply():
                return self._primitive(term)
        return self.describe_other(term), ATOM

    def describe_other(self, term: Term) -> str:
        raise TypeError(f"cannot print {term!r}")

    def element(self, tensor: Tensor, subscripts: Sequence[Index]) -> str:
        name = self.names(tensor)
        return f"{name}[{', '.join(map(self, subscripts))}]" if subscripts else name

    def _inequality(self, index: Index) -> str:
        """With the variables on the left, or if there are none, the sizes."""
        left = linear([term for term in index.terms if not is_size(term[0])] or index.terms)
        right, is_rising = left - index, left.terms[0][1] > 0
        if index.high == 0:
            return " == ".join(self(side * (1 if is_rising else -1), SUM) for side in (left, right))
        if is_rising:
            return f"{self(left, SUM)} >= {self(right, SUM)}"
        return f"{self(-left, SUM)} < {self(1 - right, SUM)}"

    def _primitive(self, term: Apply) -> Text:
        first, *others = term.children
        if term.op == "bit_xor" and number_of(others[0]) == -1:
            return f"~{self(first, ATOM)}", SIGN
        if term.op in _INFIX:
            symbol, level = _INFIX[term.op]
            operands = [
                self(first, level + (level == COMPARE)),
                *(self(o, level + 1) for o in others),
            ]
            return f" {symbol} ".join(operands), level
        if term.op == "select":
            then, otherwise = others
            return f"{self(then, AND)} if {self(first, AND)} else {self(otherwise)}", CHOICE
        if term.op == "not" and isinstance(first, Apply) and first.op == "eq":
            return " != ".join(self(side, SUM) for side in first.children), COMPARE
        if term.op == "not":
            return f"not {self(first, NOT)}", NOT
        if term.op == "neg":
            return f"-{self(first, ATOM)}", SIGN
        if term.op == "bit_cast":
            return f"bit_cast({self(first)}, {term.dtype})", ATOM
        name = str(term.dtype) if term.op == "cast" else _FUNCTIONS.get(term.op, term.op)
        return f"{name}({', '.join(map(self, term.children))})", ATOM


def term_text(term: Term) -> str:
    """On one line, however long."""
    return TermPrinter([], Names())(term)


def type_text(tensor: Tensor) -> str:
    return f"{tensor.dtype}{list(tensor.shape)}"


def indented(lines: Iterator[str] | Sequence[str]) -> Iterator[str]:
    return (line and f"    {line}" for line in lines)


def graph_text(graph: Graph) -> str:
    names = Names()
    inputs = ", ".join(f"{names(tensor)}: {type_text(tensor)}" for tensor in graph.inputs)
    outputs = names.listed(graph.outputs)
    lines = [*size_lines(graph.dims, graph.requirements)]
    lines += [f"constant {names(tensor)}: {type_text(tensor)}" for tensor in graph.constants]
    lines += node_lines(graph.nodes, names)
    lines += [f"check {names(check.tensor)}" for check in graph.checks]
    return "\n".join([f"graph({inputs}) -> {outputs}:", *indented(lines), ""])


def size_lines(dims: Iterable[Dim], requirements: Iterable[Term]) -> Iterator[str]:
    yield from (f"size {d.name} from {d.low} to {d.high}, typically {d.typical}" for d in dims)
    yield from (f"require {term_text(condition)}" for condition in requirements)


def node_lines(nodes: Sequence[Node], names: Names) -> Iterator[str]:
    for node in nodes:
        match node:
            case Stage():
                yield from stage_lines(node, names)
            case Scan():
                axes = ", ".join(dict.fromkeys(clock.var.name for clock in node.clocks.values()))
                yield f"scan {'backwards' if node.backwards else 'forwards'} along {axes}:"
                yield from indented(node_lines(node.steps, names))
            case Control():
                yield from _control_lines(node, names)
            case Call():
                yield from node_lines(node.inlined, names)


def _control_lines(node: Control, names: Names) -> Iterator[str]:
    match node:
        case Print():
            line = "wait" if node.template is None else f"print {node.template!a}"
            values = f" for {names.listed(node.values)}" if node.values else ""
            yield f"{names.listed(node.writes)} = {line}{values}, after {names(node.token)}"
        case Join():
            parts = (f"{names(part)} at {list(at)}" for part, at in zip(node.reads, node.corners))
            yield f"{names.listed(node.writes)} = {', '.join(parts)}"
        case Split():
            corners = ", ".join(f"at {list(corner)}" for corner in node.corners)
            yield f"{names.listed(node.writes)} = {names.listed(node.reads)} {corners}"
        case Update():
            yield f"{names.listed(node.writes)} = {names(node.base)}, but for:"
            yield from indented(_patch_lines(node, names))
        case Loop():
            yield from _loop_lines(node, names)
        case Cond():
            openings = f"{names.listed(node.writes)} = if {names(node.reads[0])}:", "else:"
            for opening, body in zip(openings, node.bodies):
                yield from (opening, *indented(_body_lines(node, body, names)))


def _patch_lines(update: Update, names: Names) -> Iterator[str]:
    shared = update.shared(update.bodies[0])
    # An operand may have another shape by now, as when a scalar stands for one value.
    alike = {own: tensor for own, tensor in shared.items() if own.shape == tensor.shape}
    yield from (f"{names(a)} is {names(b)}" for a, b in shared.items() if a not in alike)
    yield from stage_lines(replace(update.patch.reading(alike), tensor=update.writes[0]), names)


def _loop_lines(loop: Loop, names: Names) -> Iterator[str]:
    own, given, t = loop.parameters, loop.operands(loop.reads), names(loop.counter)
    if loop.length is None:
        steps = f"while {names(own.carries[0])}"
    else:
        steps = f"for {t} in {loop.length}" + " backwards" * loop.backwards
    starts = [f"{names(a)} from {names(b)}" for a, b in zip(own.carries, given.carries)]
    yield f"{names.listed(loop.writes)} = {', '.join([steps, *starts])}:"
    rows = [f"{names(a)} is {names(b)}[{t}]" for a, b in zip(own.slices, given.slices)]
    yield from indented([*rows, *_body_lines(loop, loop.body, names)])


def _body_lines(node: Control, body: Graph, names: Names) -> Iterator[str]:
    yield from (f"{names(own)} is {names(operand)}" for own, operand in node.shared(body).items())
    yield from node_lines(body.nodes, names)
    yield f"yield {names.listed(body.outputs)}"


def stage_lines(stage: Stage, names: Names) -> Iterator[str]:
    condition, value = stage.filtered_body
    show = TermPrinter([condition, value, *stage.subscripts, stage.needed], names)
    loops = ", ".join(f"{var.name} in {var.extent}" for var in stage.over)
    clauses = f"for {loops}" + ("" if condition is TRUE else f" if {show(condition, AND)}")
    target = show.element(stage.tensor, stage.subscripts)
    if stage.is_scatter:
        text = f"{target} {_ASSIGNMENTS[str(stage.reducer)]} {show(value, AND)} {clauses}"
    elif stage.reducer:
        text = f"{target} = {_REDUCERS[stage.reducer]}({show(value, AND)} {clauses})"
    else:
        text = f"{target} = {show(value)}"
    needed = "" if stage.needed is TRUE else f", needed if {show(stage.needed, AND)}"
    yield f"{text}  # {type_text(stage.tensor)}{needed}"
    yield from indented([f"where {definition}" for definition in show.definitions])
