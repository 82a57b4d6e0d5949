"""Reverse-mode differentiation.

    y[i] = sum(a[i, k] * x[k] for k)      x.grad[k] = sum(y.grad[i] * a[i, k] for i)

Each load of a stage scatters one contribution back to where it read, and the gradient of a tensor
is the sum of its contributions. Recurrences need nothing more: the gradients of a cycle form a
cycle too, which steps the other way.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import prod

from gradloom.compiler.autodiff.contributions import contribution
from gradloom.compiler.autodiff.derivatives import differentiable_loads, load_gradients
from gradloom.compiler.autodiff.shifts import cancelling_extremes
from gradloom.compiler.autodiff.untaken import keeping_zeros
from gradloom.compiler.ir.builder import GraphBuilder
from gradloom.compiler.ir.expr import (
    TRUE,
    Apply,
    Load,
    Tensor,
    apply,
    const,
    in_range,
    inside,
    load,
    number_of,
    select,
    total,
)
from gradloom.compiler.ir.graph import Custom, Node, Stage, axes_for, compute, fresh_var, stages_of
from gradloom.compiler.ir.index import flatten, unflatten
from gradloom.compiler.ir.recurrences import time_axes
from gradloom.compiler.ir.reductions import first_extreme, position_in
from gradloom.compiler.ir.terms import Term, substitute
from gradloom.compiler.ir.traversal import in_cycles, reachable

_MOST_ADDENDS = 32


def differentiate(
    builder: GraphBuilder,
    nodes: Sequence[Node],
    sources: Sequence[Tensor],
    seeds: Sequence[tuple[Tensor, Tensor]],
) -> list[Tensor]:
    """Adds the gradient of each source, given those of some tensors that `nodes` define."""
    feeds = {node: _differentiable_inputs(node) for node in nodes}
    fed: defaultdict[Tensor, list[Tensor]] = defaultdict(list)
    for node, inputs in feeds.items():
        for tensor in inputs:
            fed[tensor] += node.writes
    active = reachable(sources, fed.__getitem__)

    needs = {
        t: [i for i in inputs if i in active] for node, inputs in feeds.items() for t in node.writes
    }
    outputs = dict.fromkeys(tensor for tensor, _ in seeds if tensor in active)

    def trace_back() -> tuple[dict[Tensor, None], list[Node]]:
        useful = reachable(outputs, lambda tensor: needs.get(tensor, ()))
        return useful, [node for node in nodes if any(tensor in useful for tensor in node.writes)]

    useful, path = trace_back()
    if idle := cancelling_extremes(nodes, path, outputs):
        needs = {tensor: [i for i in inputs if i not in idle] for tensor, inputs in needs.items()}
        useful, path = trace_back()

    recurrent = in_cycles(nodes)
    times = time_axes(list(stages_of(node for node in nodes if node in recurrent)))
    sweep = _Sweep(builder, useful, Counter(t for node in path for t in feeds[node]), times)
    for tensor, gradient in seeds:
        sweep.contributions[tensor].append(gradient)
    for node in reversed(path):
        sweep.pull_back(node)
        sweep.unread.subtract(feeds[node])
    sweep.close_cycles()
    return [sweep.gradient_of(source) for source in sources]


def _differentiable_inputs(node: Node) -> tuple[Tensor, ...]:
    if isinstance(node, Custom):
        return node.inputs
    assert isinstance(node, Stage)
    return tuple(dict.fromkeys(read.tensor for read in differentiable_loads(node.body)))


class _Sweep:
    def __init__(
        self,
        builder: GraphBuilder,
        useful: dict[Tensor, None],
        unread: Counter[Tensor],
        times: dict[Tensor, int],
    ) -> None:
        self.builder = builder
        self.useful, self.times = useful, times
        self.unread = unread  # how many of a tensor's readers the sweep has yet to reach
        self.contributions: defaultdict[Tensor, list[Tensor]] = defaultdict(list)
        self._promised: dict[Tensor, Tensor] = {}

    def gradient_of(self, tensor: Tensor) -> Tensor:
        parts = self.contributions[tensor]
        if len(parts) == 1 and self.unread[tensor] <= 0:
            return parts[0]
        gradient = _gradient_like(tensor)
        if self.unread[tensor] > 0:
            self._promised[tensor] = gradient
        else:
            self._add_up(tensor, gradient)
        return gradient

    def close_cycles(self) -> None:
        for tensor, gradient in self._promised.items():
            self._add_up(tensor, gradient)

    def _add_up(self, tensor: Tensor, gradient: Tensor) -> None:
        axes = axes_for(tensor.shape)
        parts = [load(part, axes) for part in self.contributions[tensor]]
        # LLVM takes quadratic time over a loop that reads thousands of buffers.
        while len(parts) > _MOST_ADDENDS:
            subtotal = self.builder.compute(gradient.name, axes, total(parts[:_MOST_ADDENDS]))
            parts[:_MOST_ADDENDS] = [load(subtotal, axes)]
        self.builder.nodes.append(compute(gradient, axes, total(parts or [const(0, tensor.dtype)])))

    def pull_back(self, node: Node) -> None:
        """A gradient that is known to be zero goes no further, so it cannot become 0 * inf."""
        reached = [
            t
            for t in node.writes
            if t in self.useful and (self.contributions[t] or self.unread[t] > 0)
        ]
        if not reached:
            return
        incoming = {tensor: self.gradient_of(tensor) for tensor in reached}
        nodes, partly_taken = self.builder.nodes, self.builder.partly_taken
        start = len(nodes)
        if isinstance(node, Custom):
            gradients = node.pullback([incoming.get(tensor) for tensor in node.writes])
            zeros = _zero_tensors(nodes[start:])
            for tensor, gradient in zip(node.inputs, gradients, strict=True):
                if gradient not in zeros:
                    self.contributions[tensor].append(gradient)
        elif isinstance(node, Stage):
            condition, share = self._body_gradient(node, incoming[node.tensor])
            for read, value in load_gradients(node, condition, share, self.useful):
                part = _gradient_like(read.tensor)
                nodes += contribution(part, node, read, value, self.times)
                self.contributions[read.tensor].append(part)
        if not partly_taken.isdisjoint(reached):
            nodes[start:] = keeping_zeros(nodes[start:], incoming.values())
            partly_taken.update(tensor for new in nodes[start:] for tensor in new.writes)

    def _body_gradient(self, stage: Stage, incoming: Tensor) -> tuple[Term, Term]:
        """Where the body matters to the result, and its gradient there."""
        gradient = load(incoming, stage.subscripts)
        if stage.reducer in ("min", "max"):
            result, name = load(stage.tensor, stage.axes), stage.tensor.name
            first = first_extreme(
                self.builder, name, stage.axes, stage.over, *stage.filtered_body, result
            )
            return apply("eq", position_in(stage.over), first), gradient
        if stage.reducer == "mul":
            others = apply("mul", self._product_beside(stage, -1), self._product_beside(stage, 1))
            return TRUE, apply("mul", gradient, others)
        if stage.is_scatter:
            return inside(stage.subscripts, stage.tensor.shape), gradient
        return TRUE, gradient

    def _product_beside(self, stage: Stage, side: int) -> Term:
        """The product of the factors before (-1) or after (1) this one. Zeros need no care."""
        shape = [var.extent for var in stage.over]
        step = fresh_var("p", prod(shape), stage.axes)
        name = f"{stage.tensor.name}.{'before' if side < 0 else 'after'}"
        running = Tensor(name, (*stage.tensor.shape, step.extent), stage.tensor.dtype)
        neighbour = substitute(stage.body, dict(zip(stage.over, unflatten(step + side, shape))))
        longer = apply("mul", load(running, [*stage.axes, step + side]), neighbour)
        body = select(in_range(step + side, step.extent), longer, const(1, running.dtype))
        self.builder.nodes.append(compute(running, [*stage.axes, step], body, span=stage.span))
        return load(running, [*stage.axes, flatten(stage.over, shape)])


def _gradient_like(tensor: Tensor) -> Tensor:
    return Tensor(f"{tensor.name}.grad", tensor.shape, tensor.dtype)


def _zero_tensors(nodes: Sequence[Node]) -> set[Tensor]:
    """Those that are zeros by constants, casts and copies alone."""
    zeros: set[Tensor] = set()
    for stage in stages_of(nodes):
        value = stage.body
        if isinstance(value, Apply) and value.op == "cast":
            (value,) = value.children
        is_zero = number_of(value) == 0 or (isinstance(value, Load) and value.tensor in zeros)
        if is_zero and stage.is_elementwise:
            zeros.add(stage.tensor)
    return zeros
