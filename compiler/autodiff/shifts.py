"""Finds the maxima that are taken out only to keep `exp` in range.

    top = max(x[n] for n);  e[n] = exp(x[n] - top);  y[n] = e[n] / sum(e[n] for n)

No output changes when `top` does, so the gradient through it is zero. Derived, it would cost two
more reductions and add nothing but rounding error. The proof follows a shift of the maximum through
the graph: a value either moves by a multiple of the shift, or is scaled by a power of its `exp`.
"""

from __future__ import annotations

import heapq
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import isinf

from gradloom.compiler.ir.expr import TRUE, Apply, Load, Tensor, inside, number_of
from gradloom.compiler.ir.graph import Custom, Node, Stage
from gradloom.compiler.ir.index import Index
from gradloom.compiler.ir.terms import Term, postorder, substitute
from gradloom.compiler.ir.traversal import needed_by, readers

_MOST_NODES = 200  # that one shift is followed through


@dataclass(frozen=True)
class _Response:
    """A value gains `rate * d`, or is scaled by `exp(rate * d)`, when element `at` gains `d`."""

    is_scaled: bool
    rate: float
    at: tuple[Index, ...]


class _Unknown(Exception):
    pass


def cancelling_extremes(
    nodes: Sequence[Node], candidates: Sequence[Node], outputs: Collection[Tensor]
) -> set[Tensor]:
    """The results of those `max` and `min` stages among the candidates that cancel."""
    extremes = [n for n in candidates if isinstance(n, Stage) and n.reducer in ("min", "max")]
    if not extremes:
        return set()
    needed = needed_by(nodes, [t for node in candidates for t in node.writes])
    nodes = [node for node in nodes if any(tensor in needed for tensor in node.writes)]
    reader, position = readers(nodes), {node: k for k, node in enumerate(nodes)}
    for node in nodes:
        for tensor in node.inputs if isinstance(node, Custom) else ():
            reader[tensor].append(node)

    def cancels(extreme: Stage) -> bool:
        moving: dict[Tensor, tuple[Stage, _Response]] = {}
        pending = [position[extreme]]
        seen: set[Node] = {extreme}
        while pending and len(seen) < _MOST_NODES:
            node = nodes[heapq.heappop(pending)]
            own = (
                {extreme: _Response(False, 1, extreme.axes)}
                if node is extreme
                else _follow(node, moving)
            )
            for stage, response in own.items():
                moving[stage.tensor] = stage, response
                later = set(reader[stage.tensor])
                if stage.tensor in outputs or any(position[r] <= position[node] for r in later):
                    return False
                for other in later - seen:
                    heapq.heappush(pending, position[other])
                seen |= later
        return not pending

    found: set[Tensor] = set()
    for extreme in extremes:
        with suppress(_Unknown):
            if extreme in position and cancels(extreme):
                found.add(extreme.tensor)
    return found


def _follow(node: Node, moving: dict[Tensor, tuple[Stage, _Response]]) -> dict[Stage, _Response]:
    stages = node.copies if isinstance(node, Custom) else [node]
    found = {s: r for s in stages if isinstance(s, Stage) and (r := _of_stage(s, moving))}
    if isinstance(node, Custom):
        # The body speaks for the rule only if the rule is its derivative. One that passes a value
        # on unchanged is there to alter the gradient.
        before = {(r.is_scaled, r.rate) for t in node.inputs if t in moving for r in [moving[t][1]]}
        if not node.is_derivative or any((r.is_scaled, r.rate) in before for r in found.values()):
            raise _Unknown
    return found


def _of_stage(stage: Stage, moving: dict[Tensor, tuple[Stage, _Response]]) -> _Response | None:
    responses: dict[Term, _Response | None] = {}
    for term in postorder([stage.body], lambda term: term.dtype.is_float):
        if isinstance(term, Load) and term.tensor in moving:
            if inside(term.subscripts, term.tensor.shape) is not TRUE:
                raise _Unknown
            source, response = moving[term.tensor]
            here = dict(zip(source.axes, term.subscripts))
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
        case ("cast", _) | ("neg", True):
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
        case ("exp", False) | ("log", True):
            return replace(known, is_scaled=not known.is_scaled)
        case _:
            raise _Unknown
    return replace(known, rate=rate) if rate else None
