"""A tensor compiler for CPUs: ops in index notation, differentiated and compiled to vector code."""

from gradloom import ops
from gradloom._arrays import Spec
from gradloom._checking import check_grads
from gradloom._gradients import grad, value_and_grad, vjp
from gradloom._jit import jit
from gradloom._modules import load, loads
from gradloom._trees import tree_map
from gradloom.dsl.diagnostics import Error

__version__ = "0.1.0"

__all__ = [
    "Error",
    "Spec",
    "check_grads",
    "grad",
    "jit",
    "load",
    "loads",
    "ops",
    "tree_map",
    "value_and_grad",
    "vjp",
]


def __dir__() -> list[str]:
    # Leaves out the subpackages, which are not public.
    return [*__all__, "__version__"]
