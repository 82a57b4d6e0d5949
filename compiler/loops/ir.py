"""The loop IR: explicit loops over flat buffers.

Expressions are those of the graph, with reads in place of loads. One that depends on a `Lane` is a
vector.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

from gradloom.compiler.ir.dtypes import DType
from gradloom.compiler.ir.expr import FALSE, TRUE, Tensor, all_of, apply, const
from gradloom.compiler.ir.graph import Check
from gradloom.compiler.ir.index import Dim, Index, Shape, Size, Var, literal
from gradloom.compiler.ir.terms import Term
from gradloom.dsl.diagnostics import Span
from gradloom.dsl.lazy import lazy

ALIGNMENT = 64  # of every buffer that the compiler places


class Lane(Var):
    """The position in a vector of `width` lanes. Those from `extent` on never touch memory."""

    __match_args__ = ("name", "extent", "width")
    width: int

    def __new__(cls, active: Size, width: int) -> Lane:
        return cls._intern("lane", active, width)


def lane_of(term: Term) -> Lane | None:
    for var in term.variables:
        if type(var) is Lane:
            return var
    return None


class Read(Term):
    """`buffer[offset]` in the lanes where `mask` holds, and zero in the others."""

    __match_args__ = ("buffer", "offset", "mask")
    buffer: Tensor
    offset: Index
    mask: Term

    def _derive(self) -> None:
        self.dtype, self.children = self.buffer.dtype, (self.offset, self.mask)

    def rebuild(self, children: Sequence[Term]) -> Term:
        return read(self.buffer, cast(Index, children[0]), children[1])


def read(buffer: Tensor, offset: Index, mask: Term = TRUE) -> Term:
    return const(0, buffer.dtype) if mask is FALSE else Read._intern(buffer, offset, mask)


class Column(Term):
    """`buffer[offset + position]`, read as part of a block that is `width` elements wide."""

    __match_args__ = ("buffer", "offset", "width", "position")
    buffer: Tensor
    offset: Index
    width: int
    position: int

    def __new__(cls, buffer: Tensor, offset: Index, width: int, position: int) -> Column:
        return cls._intern(buffer, offset, width, position)

    def _derive(self) -> None:
        self.dtype, self.children = self.buffer.dtype, (self.offset,)


class Register(Term):
    """An accumulator: the only value that changes."""

    __match_args__ = ("name", "dtype", "lanes")
    name: str
    lanes: int

    def __new__(cls, name: str, dtype: DType, lanes: int) -> Register:
        return cls._intern(name, dtype, lanes)


class AcrossLanes(Term):
    """The lanes of a vector, reduced to one value by halves."""

    __match_args__ = ("reducer", "vector")
    reducer: str
    vector: Term

    def __new__(cls, reducer: str, vector: Term) -> AcrossLanes:
        return cls._intern(reducer, vector)

    def _derive(self) -> None:
        self.dtype, self.children = self.vector.dtype, (self.vector,)

    def rebuild(self, children: Sequence[Term]) -> Term:
        return AcrossLanes(self.reducer, children[0])


@dataclass(frozen=True)
class Assign:
    register: Register
    value: Term


@dataclass(frozen=True)
class Store:
    """With a reducer, the value is combined with what is there. One position takes lane 0."""

    buffer: Tensor
    offset: Index
    value: Term
    reducer: str | None = None
    mask: Term = TRUE
    bypasses_cache: bool = False  # it fills aligned cache lines that nobody will read soon


@dataclass(frozen=True)
class Prefetch:
    """A hint that some cache lines will soon be needed. They may lie outside the buffer."""

    buffer: Tensor
    offset: Term
    lines: int


@dataclass(frozen=True)
class For:
    var: Var
    start: Term
    stop: Term
    body: Sequence[Statement]


@dataclass(frozen=True)
class If:
    condition: Term
    body: Sequence[Statement]


@dataclass(frozen=True)
class Block:
    """The loops of one stage. Nothing that they read changes while they run."""

    title: str
    span: Span | None
    body: Sequence[Statement]


Statement = Assign | Store | Prefetch | For | If | Block


@dataclass(frozen=True)
class SizeBuffer:
    """The buffer in which a call gives the value of each Dim."""

    buffer: Tensor
    dims: tuple[Dim, ...]

    def element(self, position: int) -> Term:
        return read(self.buffer, literal(position))


@dataclass(frozen=True, eq=False)
class Kernel:
    """Runs its body once for each value of `task`, in any order, on any thread.

    The body is made when it is first asked for: never, if the cache has code for the `key`.
    """

    name: str
    parameters: tuple[Tensor, ...]
    scratch: dict[Tensor, int]  # byte offsets in the thread's own memory
    scratch_bytes: int
    task: Var
    lower: Callable[[], Sequence[Statement]]
    sizes: SizeBuffer | None = None
    key: Callable[[], Hashable] = object  # equal for kernels with the same code

    @lazy
    def body(self) -> Sequence[Statement]:
        return self.lower()


@dataclass(frozen=True, eq=False)
class Launch:
    kernel: Kernel
    arguments: tuple[Tensor, ...]


@dataclass(frozen=True)
class Copy:
    target: Tensor
    source: Tensor
    is_donation: bool = False  # the caller may have given the same memory for both


@dataclass(frozen=True)
class Repeat:
    """Runs its body `length` times, or without a length, while a bool holds.

    In step `t` the counter holds `t`, and each part is row `t` of its whole. After each step the
    two buffers of a swap trade places. What the first then holds is in its own place at the end.
    """

    counter: Tensor
    length: Size | None
    condition: Tensor | None
    backwards: bool
    rows_read: Mapping[Tensor, Tensor]  # from a part to its whole
    rows_written: Mapping[Tensor, Tensor]
    swaps: Sequence[tuple[Tensor, Tensor]]
    body: Sequence[Step]


@dataclass(frozen=True)
class Branch:
    condition: Tensor
    then: Sequence[Step]
    otherwise: Sequence[Step]


@dataclass(frozen=True)
class Line:
    """Prints the template, filled in with the values, which it takes to have these shapes."""

    template: str
    values: tuple[Tensor, ...]
    shapes: tuple[Shape, ...]


Step = Launch | Copy | Repeat | Branch | Line


def walk_steps(steps: Sequence[Step]) -> Iterator[Step]:
    """In the order in which they are written."""
    for step in steps:
        yield step
        if isinstance(step, Repeat):
            yield from walk_steps(step.body)
        elif isinstance(step, Branch):
            yield from walk_steps([*step.then, *step.otherwise])


@dataclass(frozen=True)
class Program:
    arguments: tuple[Tensor, ...]  # inputs, any sizes, constants and outputs
    arena: dict[Tensor, int]  # byte offsets in the workspace
    arena_bytes: int
    steps: tuple[Step, ...]
    checks: tuple[Check, ...]
    sizes: SizeBuffer | None = None
    requirements: tuple[Term, ...] = ()  # nothing runs unless the sizes meet them
    aliases: Mapping[Tensor, Tensor] = field(default_factory=dict)  # to the buffer that holds it
    starts: Mapping[Tensor, Size] = field(default_factory=dict)  # of a part, in that buffer

    def buffer_of(self, tensor: Tensor) -> Tensor:
        return self.aliases.get(tensor, tensor)

    @property
    def launches(self) -> list[Launch]:
        return [step for step in walk_steps(self.steps) if isinstance(step, Launch)]

    @property
    def preconditions(self) -> list[Term]:
        """That each size is within its bounds, and then the requirements."""
        if not self.sizes:
            return []
        # The algebra takes a Dim's bounds for granted, so these go by the buffer.
        values = map(self.sizes.element, range(len(self.sizes.dims)))
        return [
            all_of([apply("le", literal(dim.low), value), apply("le", value, literal(dim.high))])
            for dim, value in zip(self.sizes.dims, values)
        ] + list(self.requirements)

    @property
    def kernels(self) -> list[Kernel]:
        return list(dict.fromkeys(launch.kernel for launch in self.launches))

    @property
    def is_parallel(self) -> bool:
        return any(kernel.task.extent != 1 for kernel in self.kernels)

    @property
    def scratch_bytes(self) -> int:
        return max((kernel.scratch_bytes for kernel in self.kernels), default=0)


def guarded(condition: Term, body: Sequence[Statement]) -> list[Statement]:
    if condition is FALSE or not body:
        return []
    return list(body) if condition is TRUE else [If(condition, body)]


def walk(statements: Sequence[Statement]) -> Iterator[Statement]:
    """All statements, in the order in which they are written."""
    for statement in statements:
        yield statement
        if isinstance(statement, For | If | Block):
            yield from walk(statement.body)


def terms_of(statement: Statement) -> Iterator[Term]:
    """Those of the statement itself, not of its body."""
    return (value for value in vars(statement).values() if isinstance(value, Term))
