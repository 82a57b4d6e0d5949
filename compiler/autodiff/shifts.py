"""Finds the maxima that are taken out only to keep `exp` in range.

    top = max(x[n] for n);  e[n] = exp(x[n] - top);  y[n] = e[n] / sum(e[n] for n)

No output changes when `top` does, so the gradient through it is zero. Derived, it would cost two
more reductions and add nothing but rounding error. The proof follows a shift of the maximum through
the graph: a value either moves by a multiple of the shift, or is scaled by a power of its `exp`.
Through a call it follows the rule, not the body, since that is the way that the gradient takes.
"""

from __future__ import annotations

import heapq
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import isinf

from gradloom.compiler.ir.elementwise import are_elementwise, formulas
from gradloom.compiler.ir.expr import (
    TRUE,
    Apply,
    Load,
    Tensor,
    apply,
    const,
    inside,
    load,
    number_of,
)
from gradloom.compiler.ir.graph import Call, Control, Operation, Stage
from gradloom.compiler.ir.index import Index, Var
from gradloom.compiler.ir.terms import Term, postorder, substitute
from gradloom.compiler.ir.traversal import readers

_MOST_NODES = 200  # that one shift is followed through


@dataclass(frozen=True)
class _Response:
    """A value gains `rate * d`, or is scaled by `exp(rate * d)`, when element `at` gains `d`."""

    is_scaled: bool
    rate: float
    at: tuple[Index, ...]


_Moving = dict[Tensor, tuple[Sequence[Var], _Response]]  # with the axes that `at` is written in


class _Unknown(Exception):
    pass


def cancelling_extremes(path: Sequence[Operation], outputs: Collection[Tensor]) -> set[Tensor]:
    """The results of those `max` and `min` stages that cancel, on a path to some outputs."""
    extremes = [node for node in path if isinstance(node, Stage) and node.reducer in ("min", "max")]
    if not extremes:
        return set()
    reader, position = readers(path), {node: k for k, node in enumerate(path)}

    def cancels(extreme: Stage) -> bool:
        moving: _Moving = {}
        pending = [position[extreme]]
        seen: set[Operation] = {extreme}
        while pending and len(seen) < _MOST_NODES:
            node = path[heapq.heappop(pending)]
            if isinstance(node, Control):
                return False
            if isinstance(node, Call):
                moving[node.writes[0]] = _of_call(node, moving)
            elif node is extreme:
                moving[node.tensor] = node.axes, _Response(False, 1, node.axes)
            elif response := _of_stage(node, moving):
                moving[node.tensor] = node.axes, response
            else:
                continue
            later = set(reader[node.writes[0]])
            if node.writes[0] in outputs or any(position[r] <= position[node] for r in later):
                return False
            for other in later - seen:
                heapq.heappush(pending, position[other])
            seen |= later
        return not pending

    found: set[Tensor] = set()
    for extreme in extremes:
        with suppress(_Unknown):
            if cancels(extreme):
                found.add(extreme.tensor)
    return found


def _of_call(call: Call, moving: _Moving) -> tuple[Sequence[Var], _Response]:
    """A slope equal to the result turns a shift into a scale, and one of `1 / x` turns it back."""
    if not call.rule or len(call.reads + call.writes) != 2:
        raise _Unknown
    (argument,), (result,), rule = call.reads, call.writes, call.rule.graph
    is_alike = (argument.shape, argument.dtype) == (result.shape, result.dtype)
    if not is_alike or not are_elementwise([call, *rule.nodes]):
        raise _Unknown
    x, dy = (load(Tensor(name, (), result.dtype), ()) for name in ("x", "dy"))
    y = formulas([call], {argument: x})[result]
    dx = formulas(rule.nodes, dict(zip(rule.inputs, (x, y, dy))))[rule.outputs[0]]
    axes, response = moving[argument]
    slope = apply("div", const(1, x.dtype), x) if response.is_scaled else y
    spellings = [apply("mul", dy, slope), apply("mul", slope, dy)]
    if dx not in spellings and not (response.is_scaled and dx is apply("div", dy, x)):
        raise _Unknown
    return axes, replace(response, is_scaled=not response.is_scaled)


def _of_stage(stage: Stage, moving: _Moving) -> _Response | None:
    responses: dict[Term, _Response | None] = {}
    for term in postorder([stage.body], lambda term: term.dtype.is_float):
        if isinstance(term, Load) and term.tensor in moving:
            if inside(term.subscripts, term.tensor.shape) is not TRUE:
                raise _Unknown
            axes, response = moving[term.tensor]
            here = dict(zip(axes, term.subscripts))
            responses[term] = replace(response, at=tuple(substitute(s, here) for s in response.at))
        elif isinstance(term, Apply):
            responses[term] = _of_primitive(term, *map(responses.get, term.children[-2:]))
    result = responses.get(stage.body)
    if result and stage.over:
        is_uniform = all(s.variables.isdisjoint(stage.over) for s in result.at)
        keeps_form = stage.reducer != "mul" and (result.is_scaled or stage.reducer != "add")
        if stage.is_scatter or not is_uniform or not keeps_form:
            raise _Unknown
    return result


def _of_primitive(term: Apply, a: _Response | None, b: _Response | None = None) -> _Response | None:
    known = a or b
    if known is None:
        return None
    if a and b and (a.is_scaled, a.at) != (b.is_scaled, b.at):
        raise _Unknown
    first, second = a.rate if a else 0, b.rate if b else 0
    numbers = [number_of(child) for child in term.children[-2:]]
    # Zero stays zero under any scale, and an infinity under any shift.
    is_inert = any(n is not None and (n == 0 if known.is_scaled else isinf(n)) for n in numbers)
    match term.op, known.is_scaled:
        case ("cast" | "barrier", _) | ("neg", True):
            rate = first
        case ("add", False) | ("mul", True):
            rate = first + second
        case ("sub", False) | ("div", True):
            rate = first - second
        case "neg", False:
            rate = -first
        case "mul", False if numbers != [None, None]:
            rate = known.rate * (numbers[0] or numbers[1] or 0)
        case "div", False if numbers[1]:
            rate = first / numbers[1]
        case ("add" | "sub", True) | ("select" | "min" | "max", _) if first == second or is_inert:
            rate = known.rate
        case _:
            raise _Unknown
    return replace(known, rate=rate) if rate else None
