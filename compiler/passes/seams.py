"""Cuts a stage at the seams where it chooses by position, so that each element is written once.

    t[i] = a[i] if i < 4 else b[i - 4]            y.0[i] = a[i]
    y[i] = t[i] if i < 8 else c[i - 8]     ->     y.1[i] = b[i]
                                                  y.2[i] = c[i]
                                                  y = y.0 at [0], y.1 at [4], y.2 at [8]

Rounds of such choices would otherwise each pass over the whole result.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import NamedTuple

from gradloom.compiler.ir.expr import TRUE, Apply, Load, NonNegative, Tensor, conjuncts, load
from gradloom.compiler.ir.graph import Graph, Node, Stage, compute
from gradloom.compiler.ir.index import Var, most, typical
from gradloom.compiler.ir.join import Join, Part
from gradloom.compiler.ir.terms import postorder, substitute
from gradloom.compiler.ir.traversal import live_nodes
from gradloom.compiler.passes.inline import expanded

# One stage does better with fewer or smaller parts, as it fuses with its readers.
_FEWEST_PARTS, _SMALLEST_BYTES = 5, 4096
_LARGEST_SHARE = 1 / 2  # with a part beyond that, as under a stencil, peeling does as well
# Parts with shorter rows would each pass over the same cache lines of a large result.
_SHORTEST_ROW_BYTES, _CACHED_BYTES = 64, 32 << 10


class _Piece(NamedTuple):
    start: int
    stage: Stage


def cut_at_seams(graph: Graph) -> Graph:
    seamed = {
        node.tensor: node
        for node in graph.nodes
        if isinstance(node, Stage) and node.is_elementwise and any(_seams(node))
    }
    if not seamed:
        return graph
    uses = Counter([*graph.roots, *(read.tensor for s in graph.stages for read in s.loads)])
    inner = {tensor: stage for tensor, stage in seamed.items() if uses[tensor] == 1}
    joins: dict[Node, list[Node]] = {}
    absorbed: set[Tensor] = set()
    for stage in reversed(seamed.values()):
        if stage.tensor in absorbed or stage.needed is not TRUE:
            continue
        axis = Counter(axis for axis, _ in _seams(stage)).most_common(1)[0][0]
        taken: set[Tensor] = set()
        pieces = list(_pieces(_Piece(0, stage), axis, inner, taken))
        if _pays(pieces, saves_a_pass=bool(taken)):
            joins[stage] = _joined(stage, axis, pieces)
            absorbed |= taken
    if not joins:
        return graph
    nodes = [new for node in graph.nodes for new in joins.get(node, [node])]
    return graph.with_nodes(_parts_early(live_nodes(nodes, graph.roots)))


def _seams(stage: Stage) -> Iterator[tuple[int, int]]:
    """Each axis and position at which a choice falls the other way."""
    for term in postorder([stage.body]):
        if isinstance(term, Apply) and term.op in ("select", "and"):
            for test in conjuncts(term.children[0] if term.op == "select" else term):
                if isinstance(test, NonNegative) and not test.index.varies:
                    (var, slope), *others = test.index.terms
                    if isinstance(var, Var) and not others:
                        offset = test.index.offset
                        yield stage.axes.index(var), -offset if slope > 0 else offset + 1


def _pieces(
    piece: _Piece, axis: int, inner: Mapping[Tensor, Stage], taken: set[Tensor]
) -> Iterator[_Piece]:
    """By halves, which keeps each body small. Notes the `inner` stages that it takes in."""
    start, stage = piece
    while not (seams := sorted({at for own, at in _seams(stage) if own == axis})):
        rounds = {
            r.tensor: inner[r.tensor] for r in stage.loads if _is_round(r, stage, axis, inner)
        }
        if not rounds:
            yield _Piece(start, stage)
            return
        taken.update(rounds)
        stage = stage.with_loads(partial(expanded, rounds)).absorbing(rounds.values())
    var, seam = stage.axes[axis], seams[len(seams) // 2]
    for first, length in ((0, seam), (seam, most(var.extent) - seam)):
        own = Var(var.name, length)
        axes = [own if other is var else other for other in stage.axes]
        tensor = replace(stage.tensor, shape=tuple(other.extent for other in axes))
        half = compute(tensor, axes, substitute(stage.body, {var: own + first}), span=stage.span)
        yield from _pieces(_Piece(start + first, half), axis, inner, taken)


def _is_round(read: Load, stage: Stage, axis: int, inner: Mapping[Tensor, Stage]) -> bool:
    """Whether it reads each element once, of a stage that has seams along the same axis."""
    if read.tensor not in inner or any(v.extent != 1 for v in {*stage.axes} - read.variables):
        return False
    seamed = (read.subscripts[own] for own, _ in _seams(inner[read.tensor]))
    return any(subscript.variables <= {stage.axes[axis]} for subscript in seamed)


def _pays(pieces: Sequence[_Piece], saves_a_pass: bool) -> bool:
    sizes = [piece.stage.tensor.bytes for piece in pieces]
    is_large = sum(sizes) >= max(_SMALLEST_BYTES * len(sizes), max(sizes) / _LARGEST_SHARE)
    return len(pieces) >= _FEWEST_PARTS and (saves_a_pass or is_large)


def _joined(stage: Stage, axis: int, pieces: Sequence[_Piece]) -> list[Node]:
    """Narrow parts are joined with their axis first, and the result is the transpose of that."""
    result, order = stage.tensor, list(range(len(stage.axes)))
    row_bytes = prod(map(typical, result.shape[axis:])) * result.dtype.bytes
    is_narrow = row_bytes < _SHORTEST_ROW_BYTES * len(pieces)
    if is_narrow and result.bytes > max(row_bytes, _CACHED_BYTES):
        order.insert(0, order.pop(axis))
    is_turned = order != sorted(order)
    whole = replace(result, shape=tuple(result.shape[k] for k in order)) if is_turned else result
    parts, corners = [], []
    for start, piece in pieces:
        axes = [piece.axes[k] for k in order]
        part = Part(result.name, tuple(var.extent for var in axes), result.dtype, whole.shape)
        parts.append(compute(part, axes, piece.body, span=piece.span))
        corners.append(tuple(start if k == axis else 0 for k in order))
    join = Join((whole,), tuple(part.tensor for part in parts), (), tuple(corners))
    transpose = replace(stage, body=load(whole, [stage.axes[k] for k in order]))
    return [*parts, join, *[transpose] * is_turned]


def _parts_early(nodes: Sequence[Node]) -> Iterator[Node]:
    """A part follows the last stage that it needs, so that the two can fuse."""
    made: dict[Tensor, int] = {}
    at: defaultdict[int, list[Node]] = defaultdict(list)
    for place, node in enumerate(nodes):
        made |= dict.fromkeys(node.writes, place)
        if isinstance(node.writes[0], Part):
            place = max((made[t] for t in node.reads if t in made), default=place)
        at[place].append(node)
    return (node for place in sorted(at) for node in at[place])
