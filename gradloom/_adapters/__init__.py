"""Ops and functions inside other frameworks, each of which is imported only when asked for."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence

from gradloom._tracing.parameters import Function
from gradloom.dsl.diagnostics import Error


def to_torch(fn: Function, static_argnums: int | Sequence[int] = ()) -> Function:
    """An op or a function of ops, on PyTorch's CPU tensors.

    It works with autograd, `torch.func` and `torch.compile`. `static_argnums` is `jit`'s.
    """
    _require_package("torch")
    from gradloom._adapters.pytorch import TorchFunction

    return TorchFunction(to_torch, fn, static_argnums)


def to_jax(fn: Function, static_argnums: int | Sequence[int] = ()) -> Function:
    """An op or a function of ops, on JAX's CPU arrays.

    It works under `jax.jit`, `jax.vmap` and every derivative. `static_argnums` is `jit`'s.
    """
    _require_package("jax")
    from gradloom._adapters.jax import JaxFunction

    return JaxFunction(to_jax, fn, static_argnums)


def _require_package(name: str) -> None:
    if importlib.util.find_spec(name) is None:
        raise Error(f"to_{name} needs the package `{name}`. Install it: pip install {name}")
