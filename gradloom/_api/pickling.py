"""Lets `pickle` find a function whose name a decorator has taken."""

from __future__ import annotations

import sys
from types import FunctionType
from typing import Any

from gradloom._tracing.parameters import Function


def picklable(fn: Function) -> Function:
    """After `@gl.jit def f`, the plain function is `f.__wrapped__`, so it is renamed to that.

    Pickling the wrapper by its name would be simpler, but cloudpickle could then not send a
    function of a script or a notebook by value.
    """
    if isinstance(fn, FunctionType):
        path = fn.__qualname__
        found: Any = sys.modules.get(fn.__module__)
        for name in path.split("."):
            found = getattr(found, name, None)
        while found is not fn and hasattr(found, "__wrapped__"):
            found, path = found.__wrapped__, f"{path}.__wrapped__"
        if found is fn:
            fn.__qualname__ = path
    return fn
