"""Reductions and scans, along the first, middle and last axes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from benchmarks.row import Tensor
from benchmarks.sets.ops.case import AXES, CUBE, Case, Input, flags, floats, torch

Along = Callable[[Tensor, int], Tensor]
ANY = floats(CUBE)
NEAR_ONE = floats(CUBE, 0.9, 1.1)
# Without ties, whose gradient PyTorch shares out and Gradloom does not.
DISTINCT = Input(CUBE, lambda rng: rng.permutation(2**20).reshape(CUBE).astype("float32"), True)


def along(
    op: str, theirs: Along, x: Input = ANY, names: tuple[str, str] = ("x", "axis")
) -> list[Case]:
    """An op that keeps the shape."""
    tensor, attribute = names

    def call(axis: int, x: Tensor) -> Tensor:
        return theirs(x, axis)

    return [
        Case(op, {tensor: x}, partial(call, axis), {attribute: axis}, variant=f"{name} axis")
        for name, axis in AXES.items()
    ]


def reducing(
    op: str, theirs: Along, x: Input = ANY, outputs: int = 1, differentiable: bool = True
) -> list[Case]:
    return [
        replace(
            case,
            results=[x.shape[:axis] + x.shape[axis + 1 :]] * outputs,
            differentiable=differentiable,
        )
        for axis, case in enumerate(along(op, theirs, x))
    ]


def moments(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Faster than `var_mean`, which is scalar code."""
    mean = x.mean(axis, keepdim=True)
    return mean.squeeze(axis), (x - mean).square().mean(axis)


CASES = [
    *reducing("sum", lambda x, axis: x.sum(axis)),
    Case("sum", {"x": NEAR_ONE}, lambda x: x.sum(), results=[()], variant="all axes"),
    Case("sum", {"x": floats((100_000, 10))}, lambda x: x.sum(1), {"axis": 1}, [(100_000,)]),
    *reducing("mean", lambda x, axis: x.mean(axis)),
    *reducing("prod", lambda x, axis: x.prod(axis), NEAR_ONE),
    *reducing("max", lambda x, axis: x.amax(axis), DISTINCT),
    *reducing("min", lambda x, axis: x.amin(axis), DISTINCT)[-1:],
    *reducing("moments", moments, outputs=2),
    *reducing("log_sum_exp", lambda x, axis: x.logsumexp(axis)),
    *reducing("any", lambda x, axis: x.any(axis), flags((256, 128, 128), 0.005)),
    *reducing("all", lambda x, axis: x.all(axis), flags((256, 128, 128), 0.995))[-1:],
    *reducing("arg_max", lambda x, axis: x.max(axis).indices.int(), differentiable=False),
    *reducing("arg_min", lambda x, axis: x.min(axis).indices.int(), differentiable=False)[-1:],
    *along("cumsum", lambda x, axis: x.cumsum(axis)),
    Case("cumsum", {"x": floats((2**20,), 0, 1)}, lambda x: torch.cumsum(x, 0)),
    *along("cumprod", lambda x, axis: x.cumprod(axis), NEAR_ONE),
    *along("softmax", lambda x, axis: x.softmax(axis), names=("logits", "dim")),
    *along("log_softmax", lambda x, axis: x.log_softmax(axis), names=("logits", "axis")),
]
