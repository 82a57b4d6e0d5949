"""A tensor compiler for CPUs: ops in index notation, differentiated and compiled to vector code."""

import importlib
import time
from typing import TYPE_CHECKING

from gradloom._forks import guard_imports

__version__ = "0.1.0"

__all__ = [
    "Error",
    "Spec",
    "check_grads",
    "grad",
    "jit",
    "load",
    "load_compiled",
    "loads",
    "ops",
    "to_jax",
    "to_torch",
    "tree_map",
    "value_and_grad",
    "vjp",
]

# The cache on disk distrusts any source file that is newer.
_IMPORTED_AT = time.time()

guard_imports()

# A name is imported at its first use, so a program that runs exported code loads no compiler.
_HOMES = {
    "Error": "dsl.diagnostics",
    "Spec": "_arrays",
    "check_grads": "_checking",
    "grad": "_gradients",
    "jit": "_jit",
    "load": "_modules",
    "load_compiled": "_load_compiled",
    "loads": "_modules",
    "to_jax": "_adapters",
    "to_torch": "_adapters",
    "tree_map": "_trees",
    "value_and_grad": "_gradients",
    "vjp": "_gradients",
}

if TYPE_CHECKING:
    from gradloom import ops
    from gradloom._adapters import to_jax, to_torch
    from gradloom._arrays import Spec
    from gradloom._checking import check_grads
    from gradloom._gradients import grad, value_and_grad, vjp
    from gradloom._jit import jit
    from gradloom._load_compiled import load_compiled
    from gradloom._modules import load, loads
    from gradloom._trees import tree_map
    from gradloom.dsl.diagnostics import Error
else:  # hidden from type checkers, which would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name == "ops":
            return importlib.import_module("gradloom.ops")
        if name not in _HOMES:
            raise AttributeError(f"module 'gradloom' has no attribute {name!r}")
        home = importlib.import_module(f"gradloom.{_HOMES[name]}")
        return globals().setdefault(name, getattr(home, name))


def __dir__() -> list[str]:
    # Leaves out the subpackages, which are not public.
    return [*__all__, "__version__"]
