"""Where the operands and results of a call live on a mesh of devices.

Machine code takes whole arrays, and any result may depend on any operand. So operands that the
mesh splits are gathered, and inside `shard_map` all vary along the same axes. JAX transposes
those casts itself, which is what sums the gradient of a replicated weight over the devices.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
from jax.sharding import NamedSharding

from gradloom.dsl.diagnostics import Error


def placed_alike(name: str, arrays: Sequence[Any]) -> list[Any]:
    manual = [jax.typeof(array).manual_axis_type for array in arrays]
    if any(each.unreduced for each in manual):
        raise Error(f"{name}: an argument is an unreduced sum. Complete it with `jax.lax.psum`.")
    varying = frozenset().union(*(each.varying | each.reduced for each in manual))
    return [_varying_along(varying, _gathered(array)) for array in arrays]


def result_type(shape: Sequence[int], dtype: Any, operands: Sequence[Any]) -> Any:
    """For operands of these types, which were placed alike."""
    for operand in operands:
        if not operand.sharding.mesh.empty:
            whole = _unsplit(operand.sharding.mesh, len(shape))
            return operand.update(shape=shape, dtype=dtype, weak_type=False, sharding=whole)
    return jax.core.ShapedArray(shape, dtype)


def _gathered(array: Any) -> Any:
    type = jax.typeof(array)
    if type.sharding == (whole := _unsplit(type.sharding.mesh, type.ndim)):
        return array
    return jax.reshard(array, whole)  # type: ignore[no-untyped-call, unused-ignore]


def _unsplit(mesh: Any, rank: int) -> Any:
    return NamedSharding(mesh, jax.P(*[None] * rank))  # type: ignore[no-untyped-call, unused-ignore]


def _varying_along(axes: frozenset[Any], array: Any) -> Any:
    own = jax.typeof(array).manual_axis_type
    for absent in (own.reduced, axes - own.varying - own.reduced):  # a cast takes one kind
        if absent:
            array = jax.lax.pcast(array, tuple(absent), to="varying")
    return array
