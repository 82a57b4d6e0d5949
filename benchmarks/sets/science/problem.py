"""What the families share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from benchmarks.row import Function, Row, Spelling, Spellings


class Problem(Row):
    peers: ClassVar[tuple[str, ...]] = ("numba", "jax", "numpy", "scipy")
    tolerance = 1e-9


def loom() -> Any:
    import gradloom as gl

    return gl.load(Path(__file__).with_name("problems.loom"))


def jax_in_f64() -> Any:
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax


def spelled(**functions: Function) -> Spellings:
    return {name: Spelling(function) for name, function in functions.items()}


def numba_range() -> Callable[..., range]:
    """`range`, or in the parallel spelling, a loop that threads share."""
    from numba import prange

    return prange
