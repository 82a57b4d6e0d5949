"""Carries parameter names through wrappers that take `*args`, so that graphs show them."""

from collections.abc import Iterable
from inspect import Parameter, Signature, signature

from benchmarks.row import Function

ORDINARY = Parameter.POSITIONAL_OR_KEYWORD


def parameter_names(function: Function) -> list[str]:
    return [p.name for p in signature(function).parameters.values() if p.kind is ORDINARY]


def with_names(wrapper: Function, names: Iterable[str]) -> Function:
    """Names the first arguments of `wrapper`, in place."""
    named = [Parameter(name, ORDINARY) for name in names]
    rest = Parameter("_rest", Parameter.VAR_POSITIONAL)
    vars(wrapper)["__signature__"] = Signature([*named, rest])
    return wrapper
