"""`If`, `Loop` and `Scan`. Each graph among their attributes arrives as a `Body`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gradloom._api import control
from gradloom._api.vmap import vmap
from gradloom._models.onnx.table import op
from gradloom._models.shapes import Tensor, constant_value, ops, subscripted
from gradloom._models.sizes import Size, are_same, larger
from gradloom.dsl.diagnostics import Error

if TYPE_CHECKING:
    from gradloom._models.onnx.network import Body

_MOST_UNROLLED = 1000  # steps


class _CarryChanges(Error):
    """A step gives a carry another shape."""


@op("If")
def branch(condition: Tensor, then_branch: Body, else_branch: Body) -> Sequence[Tensor]:
    try:
        holds = bool(constant_value(condition).item())
    except Error as why_unknown:
        sides = then_branch.in_own_types, else_branch.in_own_types
        try:
            return list(control.cond(_scalar(condition), *sides))
        except Error as error:
            raise Error(f"{error}\nBoth branches are compiled, as {why_unknown}") from None
    return (then_branch if holds else else_branch)()


@op("Loop")
def loop(
    count: Tensor | None = None, condition: Tensor | None = None, *carries: Tensor, body: Body
) -> Sequence[Tensor]:
    """It is a `scan` if the number of steps is known, and else a `while_loop`.

    It is unrolled if shapes differ between steps, or if only the steps tell how many rows it has.
    """
    if count is None and condition is None:
        raise Error("it has neither a trip count nor a condition, so it would never end")
    length = _length(count, condition, body)
    if body.block.static_parameters:
        why = "a shape in its body depends on the step"
    elif length is None and len(body.block.results) > 1 + len(carries):
        why = "the number of steps is a size of its scan outputs"
    else:
        try:
            if length is None:
                return _open_ended(count, condition, carries, body)
            return _counted(length, condition, carries, body)
        except _CarryChanges as error:
            why = str(error)
    return _unrolled(count, condition, carries, body, why)


def _length(count: Tensor | None, condition: Tensor | None, body: Body) -> Size | None:
    """The number of steps, if it is known before the first."""
    try:
        if condition is not None and not constant_value(condition).item():
            return 0
        if count is None or (condition is not None and not _always_goes_on(condition, body)):
            return None
        return larger(constant_value(count).item(), 0)
    except Error:
        return None


def _always_goes_on(condition: Tensor, body: Body) -> bool:
    goes_on = body.result_from(0, {1: constant_value(condition)})
    return goes_on is not None and bool(constant_value(goes_on).item())


def _counted(
    length: Size, condition: Tensor | None, carries: Sequence[Tensor], body: Body
) -> list[Tensor]:
    holds = np.ones(() if condition is None else condition.shape, bool)

    def step(state: Sequence[Tensor], _: None) -> tuple[Any, Any]:
        i, *olds = state
        _, *results = body(i, holds, *olds)
        return [i + 1, *_carried(olds, results)], results[len(olds) :]

    (_, *lasts), stacks = control.scan(step, [np.array(0, np.int64), *carries], length=length)
    return [*lasts, *stacks]


def _open_ended(
    count: Tensor | None, condition: Tensor | None, carries: Sequence[Tensor], body: Body
) -> list[Tensor]:
    def goes_on(state: Sequence[Tensor]) -> Tensor:
        i, holds, *_ = state
        return _scalar(holds) if count is None else _scalar(holds) & (i < _scalar(count))

    def step(state: Sequence[Tensor]) -> list[Tensor]:
        i, holds, *olds = state
        still_holds, *results = body(*state)
        holds = holds if condition is None else ops.reshape(still_holds, holds.shape)
        return [i + 1, holds, *_carried(olds, results)]

    first = [np.array(0, np.int64), np.array(True) if condition is None else condition, *carries]
    return list(control.while_loop(goes_on, step, first)[2:])


def _unrolled(
    count: Tensor | None, condition: Tensor | None, carries: Sequence[Tensor], body: Body, why: str
) -> list[Tensor]:
    def goes_on(i: int) -> bool:
        try:
            return bool(
                (count is None or i < constant_value(count).item()) and constant_value(holds).item()
            )
        except Error as error:
            raise Error(f"{why}, so its steps must be counted at compile time; {error}") from None

    holds, rows = np.array(True) if condition is None else condition, list[Any]()
    while goes_on(len(rows)):
        if len(rows) == _MOST_UNROLLED:
            raise Error(f"{why}, so it is unrolled, for no more than {_MOST_UNROLLED} steps")
        still_holds, *results = body(np.array(len(rows), np.int64), holds, *carries)
        holds = holds if condition is None else still_holds
        carries = results[: len(carries)]
        rows.append(results[len(carries) :])
    if not rows and len(body.block.results) > 1 + len(carries):
        raise Error("it takes no step, so nothing tells the shapes of its scan outputs")
    return [*carries, *(ops.stack(list(column)) for column in zip(*rows))]


@op("Scan", since=9)
def scan(
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Tensor]:
    def step(olds: Sequence[Tensor], rows: Sequence[Tensor]) -> tuple[Any, Any]:
        results = body(*olds, *rows)
        return _carried(olds, results), results[len(olds) :]

    carries, wholes = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    xs = [
        _directed(_moved(x, axis, 0), direction)
        for x, axis, direction in _with_settings(wholes, scan_input_axes, scan_input_directions)
    ]
    lasts, ys = control.scan(step, list(carries), xs)
    stacks = _with_settings(ys, scan_output_axes, scan_output_directions)
    return [*lasts, *(_moved(_directed(y, direction), 0, axis) for y, axis, direction in stacks)]


@op("Scan", until=9)
def batched_scan(
    lengths: Tensor | None,
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> Sequence[Tensor]:
    def of_item(*item: Tensor) -> list[Tensor]:
        return scan(
            *item, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )

    if lengths is not None:
        raise Error("its input `sequence_lens` is not supported")
    return list(vmap(of_item)(*inputs))


def _with_settings(tensors: Sequence[Tensor], *settings: Sequence[int]) -> list[Any]:
    """A list that is left out stands for zeros."""
    return list(zip(tensors, *(given or [0] * len(tensors) for given in settings), strict=True))


def _moved(x: Tensor, source: int, destination: int) -> Tensor:
    order = np.moveaxis(np.empty(range(x.ndim)), source, destination).shape
    return ops.transpose(x, list(order))


def _directed(x: Tensor, is_reversed: int) -> Tensor:
    return subscripted(x, (slice(None, None, -1),)) if is_reversed else x


def _carried(olds: Sequence[Tensor], results: Sequence[Tensor]) -> list[Tensor]:
    """The first results, in the types of the carries that they replace."""
    for place, (old, new) in enumerate(zip(olds, results)):
        if not are_same(old.shape, new.shape):
            change = f"from {list(old.shape)} to {list(new.shape)}"
            raise _CarryChanges(f"a step changes the shape of its carry {place} {change}")
    return [ops.cast(new, old.dtype) for old, new in zip(olds, results)]


def _scalar(x: Tensor) -> Tensor:
    return ops.reshape(x, [])
