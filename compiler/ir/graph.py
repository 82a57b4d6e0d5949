"""The graph: a list of nodes that define tensors.

Tensors are symbols, so a pass replaces a node without touching its readers, and a recurrence is
just nodes that read each other. The `scans` pass later gathers those into a `Scan`.

A graph is closed: it reads nothing but its inputs and constants. So it can be the body of a node.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, reduce
from math import ceil, prod
from typing import Any, NamedTuple, Self, cast

from numpy.typing import NDArray

from gradloom.compiler.ir.bounds import Range, bounds_in, ranges_of
from gradloom.compiler.ir.dim_equations import dim_equations
from gradloom.compiler.ir.dtypes import DType
from gradloom.compiler.ir.expr import TRUE, Apply, Load, Tensor, const, load, loads_in, may_load
from gradloom.compiler.ir.index import Dim, Index, Size, Var, literal
from gradloom.compiler.ir.provenance import credited, statements_of
from gradloom.compiler.ir.shapes import flatten, unflatten
from gradloom.compiler.ir.sizes import dims_in, maximum
from gradloom.compiler.ir.terms import Term, rewrite, substitute
from gradloom.dsl.diagnostics import Span
from gradloom.dsl.lazy import lazy


@dataclass(frozen=True, eq=False)
class Stage:
    """`tensor[subscripts] = reducer(body for over)`, where the reducer is add, mul, min or max.

    Usually each subscript is a variable of its own, an axis. In a scatter, some are instead
    computed from `over`: the stage adds to a tensor of zeros, and drops positions outside it.
    The patch of an update (`update.py`) is a scatter into a tensor that has values already, and
    its reducer may also be "set".
    """

    tensor: Tensor
    subscripts: tuple[Index, ...]
    body: Term
    reducer: str | None = None
    over: tuple[Var, ...] = ()
    span: Span | None = None
    is_guarded: bool = False  # a conditional may discard some of its elements
    needed: Term = TRUE  # elsewhere no reader uses its elements, which may then hold anything
    is_patch: bool = False

    @lazy
    def axes(self) -> tuple[Var, ...]:
        own = (s for s in self.subscripts if isinstance(s, Var) and s not in self.over)
        return tuple(dict.fromkeys(own))

    @property
    def is_scatter(self) -> bool:
        return len(self.axes) != len(self.subscripts)

    @property
    def is_elementwise(self) -> bool:
        return self.reducer is None

    @property
    def variables(self) -> tuple[Var, ...]:
        return self.axes + self.over

    @lazy
    def ranges(self) -> list[Range]:
        """Of the variables whose loops have bounds."""
        return ranges_of(bounds_in(self.needed, self.filtered_body[0]).values(), self.variables)

    @lazy
    def iterations(self) -> int:
        """To plan for: at typical sizes, and within its bounds."""
        whole = prod(var.typical for var in self.variables)
        return ceil(whole * prod(bounded.share({}) for bounded in self.ranges))

    @property
    def dims(self) -> list[Dim]:
        """The varying sizes that its loops and its values depend on."""
        shapes = (size for tensor in (self.tensor, *self.reads) for size in tensor.shape)
        return dims_in([*self.subscripts, *self.over, self.body, self.needed, *shapes])

    @lazy
    def loads(self) -> list[Load]:
        return loads_in(self.body, *self.subscripts, self.needed)

    @lazy
    def reads(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys(load.tensor for load in self.loads))

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return (self.tensor,)

    @property
    def filtered_body(self) -> tuple[Term, Term]:
        """The `condition` and `value` of `reducer(value for over if condition)`."""
        match self.body:
            case Apply("select", (condition, value, otherwise)) if self.reducer:
                if otherwise is identity(self.reducer, value.dtype):
                    return condition, value
        return TRUE, self.body

    def at(self, subscripts: Sequence[Index]) -> Term:
        """The body, for the element at these subscripts."""
        return substitute(self.body, dict(zip(self.axes, subscripts, strict=True)))

    def with_loads(self, rule: Callable[[Load], Term]) -> Stage:
        return self.with_terms(
            lambda term: rule(term) if isinstance(term, Load) else term, may_load
        )

    def with_terms(
        self, rule: Callable[[Term], Term], enter: Callable[[Term], bool] | None = None
    ) -> Stage:
        def visit(term: Term) -> Any:
            return rewrite(term, rule, enter)

        subscripts = tuple(map(visit, self.subscripts)) if self.is_scatter else self.subscripts
        body = visit(self.body)
        if body is self.body and subscripts == self.subscripts:
            return self
        if self.is_scatter:
            return replace(self, subscripts=subscripts, body=body)
        stage = compute(self.tensor, self.axes, body, self.reducer, self.over, self.span)
        if self.needed is not TRUE:
            stage = replace(stage, needed=visit(self.needed))
        return stage.guarded() if self.is_guarded else stage

    def reading(self, others: Mapping[Tensor, Tensor]) -> Stage:
        """This stage, with some tensors exchanged for others of the same shape."""
        if others.keys().isdisjoint(self.reads):
            return self
        return self.with_loads(
            lambda read: load(others.get(read.tensor, read.tensor), read.subscripts)
        )

    def writing(self, others: Mapping[Tensor, Tensor]) -> Stage:
        return replace(self, tensor=others.get(self.tensor, self.tensor))

    def guarded(self) -> Stage:
        return replace(self, is_guarded=True)

    def absorbing(self, others: Iterable[Stage]) -> Stage:
        """This stage, once it does the work of others too."""
        span = self.span
        for other in others:
            span = credited(span, statements_of(other.span))
        return self if span is self.span else replace(self, span=span)


@dataclass(frozen=True, eq=False)
class Rule(ABC):
    """A written gradient, for the first `results` outputs of a call."""

    name: str
    span: Span
    results: int

    @property
    @abstractmethod
    def graph(self) -> Graph:
        """From the call's inputs, its outputs and each result's cotangent, to each gradient.

        It is made when first asked for, as rules may call each other without end.
        """


@dataclass(frozen=True, eq=False)
class Compound:
    """A node with graphs inside. Those are closed, so they name none of its tensors."""

    writes: tuple[Tensor, ...]
    reads: tuple[Tensor, ...]

    def reading(self, others: Mapping[Tensor, Tensor]) -> Self:
        return replace(self, reads=tuple(others.get(tensor, tensor) for tensor in self.reads))

    def writing(self, others: Mapping[Tensor, Tensor]) -> Self:
        return replace(self, writes=tuple(others.get(tensor, tensor) for tensor in self.writes))


@dataclass(frozen=True, eq=False)
class Call(Compound):
    """`writes = body(reads)`. The body has no constants and no checks: they are the caller's.

    The gradient of an output that no rule covers comes from running the body again. So a call
    without a rule is a checkpoint.
    """

    body: Graph
    rule: Rule | None = None
    is_guarded: bool = False

    @property
    def results(self) -> tuple[Tensor, ...]:
        """The outputs that the rule covers. The others include what it saves."""
        return self.writes[: self.rule.results] if self.rule else ()

    @lazy
    def inlined(self) -> list[Stage | Control]:
        body = self.body
        defined = {tensor for node in body.nodes for tensor in node.writes}
        results = {old: new for old, new in zip(body.outputs, self.writes) if old in defined}
        own = body.renamed(dict(zip(body.inputs, self.reads, strict=True)) | results)
        pairs = zip(self.writes, own.outputs, strict=True)
        return [
            *flattened(own.nodes),
            *(reshaped(new, old) for new, old in pairs if new is not old),
        ]

    def guarded(self) -> Call:
        return replace(self, body=self.body.guarded(), is_guarded=True)


@dataclass(frozen=True, eq=False)
class Control(Compound):
    """A loop, a branch, an update, a join, a split or a print. Nothing fuses with or across it."""

    bodies: tuple[Graph, ...]

    is_guarded = False  # the nodes in it may be

    def shared(self, body: Graph) -> dict[Tensor, Tensor]:
        """The inputs of a body that simply stand for an operand, with it. Both come last.

        Except in a loop, that is every operand but the first, which is a condition or a base.
        """
        return dict(zip(body.inputs, self.reads[1:], strict=True))

    def guarded(self) -> Self:
        return replace(self, bodies=tuple(body.guarded() for body in self.bodies))


@dataclass(frozen=True)
class Clock:
    """At step `s` of a scan, a stage computes its slice `var == s - delay`."""

    var: Var
    delay: int


@dataclass(frozen=True, eq=False)
class Scan:
    """Runs its steps in order, once for each position along one axis of each of their stages."""

    steps: tuple[Stage | Scan, ...]
    clocks: Mapping[Tensor, Clock]
    backwards: bool

    @lazy
    def writes(self) -> tuple[Tensor, ...]:
        return tuple(stage.tensor for stage in stages_of(self.steps))

    @lazy
    def reads(self) -> tuple[Tensor, ...]:
        read = (tensor for step in self.steps for tensor in step.reads)
        return tuple(dict.fromkeys(tensor for tensor in read if tensor not in self.clocks))

    @property
    def length(self) -> Size:
        return reduce(maximum, (clock.var.extent + clock.delay for clock in self.clocks.values()))

    def with_loads(self, rule: Callable[[Load], Term]) -> Scan:
        return replace(self, steps=tuple(step.with_loads(rule) for step in self.steps))

    def reading(self, others: Mapping[Tensor, Tensor]) -> Scan:
        return replace(self, steps=tuple(step.reading(others) for step in self.steps))

    def writing(self, others: Mapping[Tensor, Tensor]) -> Scan:
        clocks = {others.get(tensor, tensor): clock for tensor, clock in self.clocks.items()}
        return replace(self, steps=tuple(s.writing(others) for s in self.steps), clocks=clocks)


Operation = Stage | Call | Control  # what the frontend makes, and the transforms take
Node = Operation | Scan

NO_FAULT = -(1 << 63)


@dataclass(frozen=True)
class Check:
    """A run-time check. Its i64 scalar holds NO_FAULT, or a value that is at fault."""

    tensor: Tensor
    message: tuple[str, str]  # before and after the value
    is_subscript: bool  # else it is a value that its type cannot hold


class Token(Tensor):
    """A bool that each print takes from the one before: see `debug_print.py`."""


class Tokens(NamedTuple):
    """Of a graph that prints. One of its stages makes the first one true."""

    first: Tensor
    last: Tensor


@dataclass(frozen=True)
class Graph:
    """An output has the elements of the result that it stands for, perhaps in another shape."""

    inputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Tensor, ...]
    constants: Mapping[Tensor, NDArray[Any]] = field(default_factory=dict)
    checks: tuple[Check, ...] = ()
    # Of a whole program: what its varying sizes must satisfy, and what to say if they do not.
    requirements: Mapping[Term, str] = field(default_factory=dict)
    # And by their positions, the outputs that may be in the memory of an input, with that input.
    donors: Mapping[int, int] = field(default_factory=dict)
    tokens: Tokens | None = None

    @property
    def dims(self) -> list[Dim]:
        """All that vary in a whole program, in the order in which a call finds them."""
        return [equation.dim for equation in dim_equations([t.shape for t in self.inputs])]

    @property
    def roots(self) -> tuple[Tensor, ...]:
        return (*self.outputs, *(check.tensor for check in self.checks), *self.last_tokens)

    @property
    def last_tokens(self) -> tuple[Tensor, ...]:
        """One if it prints, else none."""
        return self.tokens[1:] if self.tokens else ()

    @property
    def operations(self) -> tuple[Operation, ...]:
        """The nodes of a graph that has no scans yet."""
        return cast(tuple[Operation, ...], self.nodes)

    @property
    def stages(self) -> list[Stage]:
        """Those in the bodies of loops and branches too."""
        return list(stages_of(self.nodes))

    def capturing(self, tensors: Iterable[Tensor]) -> Graph:
        """With those of the tensors that it lacks as further inputs."""
        own = {*self.inputs, *self.constants, *(t for node in self.nodes for t in node.writes)}
        return replace(
            self, inputs=(*self.inputs, *dict.fromkeys(t for t in tensors if t not in own))
        )

    def closed(self) -> Graph:
        """With all that it reads of an enclosing graph as further inputs."""
        return self.capturing([*(t for node in self.nodes for t in node.reads), *self.outputs])

    def guarded(self) -> Graph:
        return self.with_nodes(node.guarded() for node in self.operations)

    def with_nodes(self, nodes: Iterable[Node]) -> Graph:
        return replace(self, nodes=tuple(nodes))

    def with_roots(self, others: Mapping[Tensor, Tensor]) -> Graph:
        checks = [
            replace(check, tensor=others.get(check.tensor, check.tensor)) for check in self.checks
        ]
        outputs = tuple(others.get(tensor, tensor) for tensor in self.outputs)
        tokens = self.tokens and Tokens(*(others.get(token, token) for token in self.tokens))
        return replace(self, outputs=outputs, checks=tuple(checks), tokens=tokens)

    def threaded(self, token: Tensor) -> Graph:
        """Its prints follow a token, which is its last input. Its last output follows them."""
        nodes, (first, last) = self.nodes, self.tokens or (token, token)
        nodes = tuple(reshaped(first, token) if first in node.writes else node for node in nodes)
        inputs, outputs = (*self.inputs, token), (*self.outputs, last)
        return replace(self, inputs=inputs, nodes=nodes, outputs=outputs, tokens=None)

    def then(self, later: Graph) -> Graph:
        """One graph, with the outputs and checks of a later one that reads this one's tensors.

        It runs this one again for a derivative, so it does not print.
        """
        inputs = self.capturing(later.inputs).inputs
        constants = {**self.constants, **later.constants}
        return Graph(inputs, self.nodes + later.nodes, later.outputs, constants, later.checks)

    def renamed(self, given: Mapping[Tensor, Tensor]) -> Graph:
        """A copy with the `given` tensors, and new ones for all else that its nodes define."""
        others = {t: replace(t) for node in self.nodes for t in node.writes} | dict(given)
        nodes = tuple(node.reading(others).writing(others) for node in self.nodes)
        inputs = tuple(others.get(tensor, tensor) for tensor in self.inputs)
        return replace(self.with_roots(others), inputs=inputs, nodes=nodes)


def flattened(nodes: Iterable[Node]) -> Iterator[Stage | Control]:
    """With calls inlined, and scans as the cycles that they were."""
    for node in nodes:
        if isinstance(node, Stage | Control):
            yield node
        else:
            yield from node.inlined if isinstance(node, Call) else flattened(node.steps)


def has_controls(graph: Graph) -> bool:
    return any(isinstance(node, Control) for node in flattened(graph.nodes))


def stages_of(nodes: Iterable[Node]) -> Iterator[Stage]:
    for node in nodes:
        if isinstance(node, Stage):
            yield node
        elif isinstance(node, Control):
            yield from (stage for body in node.bodies for stage in body.stages)
        else:
            yield from stages_of(flattened([node]))


def identity(reducer: str, dtype: DType) -> Term:
    return const({"add": 0, "mul": 1, "min": dtype.highest, "max": dtype.lowest}[reducer], dtype)


def axes_for(shape: Sequence[Size], taken: Iterable[Var] = ()) -> tuple[Var, ...]:
    """Variables `i, j, k, ...` for the axes of a shape."""
    return _axes_for(tuple(shape), tuple(taken))


@lru_cache(maxsize=256)
def _axes_for(shape: tuple[Size, ...], taken: tuple[Var, ...]) -> tuple[Var, ...]:
    axes: list[Var] = []
    for axis, extent in enumerate(shape):
        axes.append(fresh_var("ijklmn"[min(axis, 5)], extent, [*taken, *axes]))
    return tuple(axes)


def fresh_var(name: str, extent: Size, taken: Iterable[Var | Dim]) -> Var:
    names = {var.name for var in taken}
    while name in names:
        name += "'"
    return Var(name, extent)


def compute(
    tensor: Tensor,
    axes: Sequence[Var],
    body: Term,
    reducer: str | None = None,
    over: Sequence[Var] = (),
    span: Span | None = None,
) -> Stage:
    """A stage that is not a scatter, rid of loops that run once or never."""
    if tensor.size == 0 or any(var.extent == 0 for var in over):
        return Stage(tensor, tuple(axes), identity(reducer or "add", tensor.dtype), span=span)
    body = substitute(body, {var: literal(0) for var in (*axes, *over) if var.extent == 1})
    over = [var for var in over if var.extent != 1]
    if not over or body is identity(reducer or "add", tensor.dtype):
        return Stage(tensor, tuple(axes), body, span=span)
    return Stage(tensor, tuple(axes), body, reducer, tuple(over), span)


def zeros(tensor: Tensor) -> Stage:
    return compute(tensor, axes_for(tensor.shape), const(0, tensor.dtype))


def reshaped(tensor: Tensor, source: Tensor, span: Span | None = None) -> Stage:
    """Defines a tensor as the elements of another, in row-major order."""
    axes = axes_for(tensor.shape)
    if tensor.shape == source.shape:
        return compute(tensor, axes, load(source, axes), span=span)
    subscripts = unflatten(flatten(axes, tensor.shape), source.shape)
    return compute(tensor, axes, load(source, subscripts), span=span)
