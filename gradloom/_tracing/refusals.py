"""What a traced array cannot do, and what to write in its place."""

from __future__ import annotations

from gradloom.compiler.frontend.values import Array
from gradloom.compiler.ir.builder import GraphBuilder
from gradloom.compiler.ir.graph import stages_of
from gradloom.compiler.ir.traversal import needed_by
from gradloom.dsl.diagnostics import Error


class NoSuchAttribute(Error, AttributeError):
    """Being an AttributeError too, it keeps `hasattr` working."""


class NotASequence(Error, TypeError):
    """Being a TypeError too, it keeps `np.iterable` working."""


class NoValue(Error):
    """Something asks for the value of a traced array."""


def no_value(shown: str, array: Array, builder: GraphBuilder, hint: str) -> NoValue:
    """The likeliest cause comes first."""
    if _comes_of_sizes(array, builder):
        hint = f"{_SIZE}\n{hint}"
    if array.dtype.is_integer:
        hint = f"{_INDEX}\n{hint}"
    if array.dtype.is_integer and array.is_weak and not array.shape:
        hint = f"{_ARGUMENT}\n{hint}"
    return NoValue(f"{shown} has no value yet, so Python or NumPy cannot use it\n{hint}")


def _comes_of_sizes(array: Array, builder: GraphBuilder) -> bool:
    needed = needed_by(builder.nodes, [array.tensor] if array.tensor else [])
    stages = [stage for stage in stages_of(builder.nodes) if stage.tensor in needed]
    return needed.keys().isdisjoint(builder.inputs) and any(stage.dims for stage in stages)


_SIZE = "It comes of a size that varies. `np.arange`, `np.tri` and the like take one with `like=x`."
_ARGUMENT = "An int argument is traced. If it is a size or a count, list it in `static_argnums`."
_INDEX = "To index a NumPy array by it, write `np.asarray(table, like=i)[i]`."
_STORED = (
    "A NumPy array cannot hold it: in place of `np.zeros(shape)`, write `np.zeros_like(x)` or "
    "`np.zeros(shape, like=x)`.\n`np.array` and `np.asarray` need `like=x` too."
)
CONVERTED = f"{_STORED} To join arrays, use `np.stack` or `np.concatenate`."
AS_A_NUMBER = f"Use NumPy's functions in place of `math`'s, and `.astype` to convert.\n{_STORED}"
BRANCHED_ON = (
    "Choose with `np.where`, `np.minimum` or `np.maximum`, branch with `gl.cond`, and loop with "
    "`gl.fori_loop` or `gl.while_loop`; or list the argument in `static_argnums`."
)
PRINTED = "Print it with `gl.debug_print`."
HELD_AS_OBJECTS = (
    "NumPy holds traced scalars as objects, which few of its functions take. "
    "Make that array with `like=x`, or with `np.stack`."
)
LEAKED = (
    "a traced value is used outside the call that made it\n"
    "Return it from the function, instead of keeping it in a global or an attribute."
)
WRITES_AN_ARGUMENT = (
    "an argument of a traced function is never written to, not even through a view\n"
    "Compute a new one, and return it: start with `x = x.copy()`, or use `x.at[key].set`."
)
WRITES_OUTSIDE = (
    "a loop's body, a branch or a transformed function cannot write to an array from outside\n"
    "Pass the array in, write to a `.copy()` of it, and return that."
)
