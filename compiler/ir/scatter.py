"""Builds a scatter, and turns as much of it into a gather as its subscripts allow.

    dx[2 * t + k - 1] += dy[t] * w[k]

becomes

    dx[i] = sum(dy[(i + 1 - k) // 2] * w[k] for k if (i + 1 - k) % 2 == 0)

Each axis gives an equation `i == subscript`, which is solved for one of the old variables. The
variables left unsolved are summed over. An axis whose subscript comes from data stays scattered,
as do those that a gather would visit mostly in vain.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from gradloom.compiler.ir.expr import (
    TRUE,
    Tensor,
    all_of,
    apply,
    const,
    in_range,
    inside,
    masked,
)
from gradloom.compiler.ir.graph import Stage, axes_for, compute, fresh_var
from gradloom.compiler.ir.index import (
    Division,
    Index,
    Size,
    Var,
    factors_of,
    linear,
    literal,
    most,
    size_of,
    typical,
)
from gradloom.compiler.ir.shapes import flatten
from gradloom.compiler.ir.sizes import (
    DivisionBySize,
    at_most,
    divided,
    ends,
    is_size,
    isolated,
    rotation,
)
from gradloom.compiler.ir.terms import Term, substitute
from gradloom.dsl.diagnostics import Span

# Expanding one division can bring up another. Past this, the axis stays scattered.
_MOST_SUBSTITUTIONS = 32
# Solving an axis adds a loop over all of it, most of whose steps may add nothing. That is worth
# this many times the work if it leaves a gather, and less if a scatter remains all the same.
_MOST_WASTE_IN_GATHER, _MOST_WASTE_IN_SCATTER = 64, 4


def scatter(
    tensor: Tensor,
    subscripts: Sequence[Index],
    body: Term,
    over: Sequence[Var],
    span: Span | None,
    time_axes: Sequence[int] = (),
) -> Stage:
    """`tensor[subscripts] += body`, for all values of `over`.

    `time_axes` are solved first and never stay scattered, so that the adjoint of a recurrence can
    step along the same ones.
    """
    if tensor.size == 0 or any(var.extent == 0 for var in over):
        return compute(tensor, axes_for(tensor.shape), const(0, tensor.dtype), span=span)
    # Most often each axis has a variable to itself, which leaves nothing to solve.
    axes = [s for s, n in zip(subscripts, tensor.shape) if isinstance(s, Var) and s.extent == n]
    if len(set(axes)) == len(subscripts):
        return compute(tensor, axes, body, "add", [var for var in over if var not in axes], span)
    order = sorted(
        range(len(subscripts)), key=lambda k: (k not in time_axes, _difficulty(subscripts[k], over))
    )
    stage = _solve(tensor, subscripts, body, over, span, order, time_axes)
    if not _is_wasteful(stage, over):
        return stage
    covered = [
        axis for axis in order if axis in time_axes or _covers(subscripts[axis], tensor.shape[axis])
    ]
    plain = _solve(tensor, subscripts, body, over, span, covered, time_axes)
    return min(stage, plain, key=lambda option: _most_steps(option.variables))


def _difficulty(subscript: Index, over: Sequence[Var]) -> tuple[int, bool]:
    moving = _moving(subscript)
    return len(moving.variables), moving not in over


def _moving(subscript: Index) -> Index:
    """Less what is the same throughout a call."""
    return linear([(atom, factor) for atom, factor in subscript.terms if not is_size(atom)])


def _is_shifted(subscript: Index) -> bool:
    """Whether it is one variable, plus any size."""
    return isinstance(_moving(subscript), Var)


def _covers(subscript: Index, extent: Size) -> bool:
    var = _moving(subscript)
    return isinstance(var, Var) and typical(extent) <= _MOST_WASTE_IN_SCATTER * var.typical


def _step(index: Index, var: Var) -> Size:
    """How far the variable moves the index, or 0 unless that is a size which keeps its sign."""
    if not index.varies:
        return index.slope(var) or 0
    step, rest = isolated(index, var)
    is_linear = var not in rest.variables and is_size(step)
    return size_of(step) if is_linear and (at_most(1, step) or at_most(step, -1)) else 0


def _signed(step: Size) -> tuple[int, Size]:
    """Its sign and its magnitude."""
    return (1, step) if at_most(0, step) else (-1, -step)


def _most_steps(variables: Sequence[Var]) -> int:
    return prod(most(var.extent) for var in variables)


def _is_wasteful(stage: Stage, over: Sequence[Var]) -> bool:
    """At the greatest sizes, as the waste grows with them."""
    solved, steps = _most_steps(stage.variables), _most_steps(over)
    if stage.is_scatter:
        return solved > _MOST_WASTE_IN_SCATTER * steps
    return solved > _MOST_WASTE_IN_GATHER * (steps + stage.tensor.capacity)


def _solve(
    tensor: Tensor,
    subscripts: Sequence[Index],
    body: Term,
    over: Sequence[Var],
    span: Span | None,
    order: Sequence[int],
    time_axes: Sequence[int],
) -> Stage:
    """Tries the axes in `order`. Any others stay scattered."""
    # The unknowns take private names, which leaves the user's names to the axes.
    unknowns = {var: Var(f"?{var.name}", var.extent) for var in over if var.extent != 1}
    renaming = {var: unknowns.get(var, literal(0)) for var in over}
    axes = _name_axes(subscripts, tensor.shape)
    subscripts = [substitute(subscript, renaming) for subscript in subscripts]

    system = _System(list(unknowns.values()))
    scattered = _solve_axes(system, axes, subscripts, order)

    summed: dict[Var, Var] = {}
    for var in system.unknowns:
        summed[var] = fresh_var(var.name[1:], var.extent, [*axes, *summed.values()])
    body = masked(all_of(system.conditions), substitute(body, renaming))
    body = substitute(system.resolve(body), summed)
    targets: list[Index] = list(axes)
    for axis in scattered:
        targets[axis] = substitute(system.resolve(subscripts[axis]), summed)
    # A gather would run the whole sum for each position along an axis that was left out on purpose.
    may_gather = len(order) == len(axes) or not summed
    is_gather = may_gather and all(t.variables.isdisjoint(summed.values()) for t in targets)
    for axis in scattered:
        if is_gather or axis in time_axes or targets[axis] in axes:
            body = masked(apply("eq", axes[axis], targets[axis]), body)
            targets[axis] = axes[axis]
    if is_gather:
        return compute(tensor, axes, body, "add", list(summed.values()), span)
    return Stage(tensor, tuple(targets), body, "add", tuple(summed.values()), span)


def _name_axes(subscripts: Sequence[Index], shape: Sequence[Size]) -> list[Var]:
    axes: list[Var] = []
    for subscript, default in zip(subscripts, axes_for(shape)):
        longest = max(subscript.variables or [default], key=lambda var: (var.typical, var.name))
        axes.append(fresh_var(longest.name, default.extent, axes))
    return axes


def _solve_axes(
    system: _System, axes: Sequence[Var], subscripts: Sequence[Index], order: Sequence[int]
) -> list[int]:
    """Returns the axes that stay scattered."""
    # The digits that a reshape leaves are one equation, which has no division.
    digits = sorted(axis for axis in order if not _is_shifted(subscripts[axis]))
    parts, sizes = [subscripts[k] for k in digits], [axes[k].extent for k in digits]
    if not _undoes_reshape(parts, sizes):
        digits = []
    unsolved = [axis for axis in order if axis not in digits]
    for _ in range(2):  # solving one axis may pin down the data that another reads
        unsolved = [axis for axis in unsolved if not system.solve(axes[axis], subscripts[axis])]
    if digits:
        system.solve(flatten([axes[k] for k in digits], sizes), flatten(parts, sizes))
    return unsolved + [axis for axis in range(len(axes)) if axis not in order]


def _undoes_reshape(subscripts: Sequence[Index], shape: Sequence[Size]) -> bool:
    def is_affine(index: Index) -> bool:
        parts = (part for atom, _ in index.terms for part in factors_of(atom))
        return all(isinstance(part, Var) or is_size(part) for part in parts)

    is_position = is_affine(flatten(subscripts, shape)) and inside(subscripts, shape) is TRUE
    return is_position and not all(map(is_affine, subscripts))


class _System:
    """Equations in integers. Solving one removes an unknown, at the price of conditions."""

    def __init__(self, unknowns: list[Var]) -> None:
        self.unknowns = unknowns
        self.solution: dict[Var, Index] = {}
        self.conditions: list[Term] = []

    def resolve(self, term: Term) -> Index:
        return substitute(term, self.solution)  # type: ignore[return-value]

    def solve(self, known: Index, index: Index) -> bool:
        """Adds `known == index`, unless `index` reads data at an unknown position."""
        known, index = self.resolve(known), self.resolve(index)
        open_terms = [(a, f) for a, f in index.terms if not a.variables.isdisjoint(self.unknowns)]
        if not open_terms:
            self.conditions.append(apply("eq", known, index))
            return True
        if any(atom.is_opaque for atom, _ in open_terms):
            return False  # a gather would have to search all of that data for each element
        solvable = [var for var in self.unknowns if _step(index, var) != 0]
        if solvable:
            self._isolate(known, index, solvable)
            return True
        if (found := rotation(index, self.unknowns)) and at_most(1, found[2]):
            var, whole, period = found  # it is undone by turning back
            sign = whole.factor(var)
            self.conditions.append(in_range(known, period))
            self._assign(var, divided((known - (whole - var * sign)) * sign, period)[1])
            return True
        for atom in (part for term, _ in open_terms for part in factors_of(term)):
            match atom:
                case Division(dividend, divisor) | DivisionBySize(dividend, divisor):
                    if self._expand(dividend, divisor):
                        return self.solve(known, index)
        return False

    def _isolate(self, known: Index, index: Index, solvable: list[Var]) -> None:
        # A leading digit, such as the c of `4 * c + m`, is fixed by the equation alone.
        for var in solvable:
            sign, stride = _signed(step := _step(index, var))
            rest = index - var * step
            low, high = ends(rest)
            if (
                low != high
                and at_most(high - low + 1, stride)
                and rest.variables <= {*self.unknowns}
            ):
                digit, lower = divided(known - low, stride)
                self._assign(var, digit * sign)
                if not self.solve(lower, rest - low):
                    self.conditions.append(apply("eq", lower, rest - low))
                return
        # Otherwise remove the longest loop, so that the shortest are left to sum over.
        var = max(solvable, key=lambda var: var.typical)
        sign, stride = _signed(step := _step(index, var))
        value, excess = divided((known - (index - var * step)) * sign, stride)
        self.conditions.append(apply("eq", excess, literal(0)))
        self._assign(var, value)

    def _expand(self, dividend: Index, divisor: Size) -> bool:
        """Writes the dividend as `divisor * q + r`, which leaves `q` or `r` of its division."""
        simple = [var for var in self.unknowns if dividend.slope(var) in (1, -1)]
        if not simple or len(self.solution) > _MOST_SUBSTITUTIONS or not at_most(1, divisor):
            return False
        var = max(simple, key=lambda var: var.typical)
        first, last = (divided(end, divisor)[0] for end in ends(dividend))
        taken = [*self.unknowns, *self.solution]
        q = fresh_var(f"{var.name}q", size_of(last - first + 1), taken)
        r = fresh_var(f"{var.name}r", divisor, taken)
        sign = dividend.factor(var)
        self.unknowns += [q, r]
        self._assign(var, ((q + first) * divisor + r - (dividend - var * sign)) * sign)
        return True

    def _assign(self, var: Var, value: Index) -> None:
        self.unknowns.remove(var)
        self.conditions.append(in_range(value, var.extent))
        self.solution = {v: substitute(old, {var: value}) for v, old in self.solution.items()}
        self.solution[var] = value
