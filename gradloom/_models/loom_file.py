"""Arithmetic that a format needs and the library has no op for."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from gradloom._api.modules import Module, load


class LoomFile:
    """The ops of a file under this folder, which is parsed when the first is used."""

    def __init__(self, name: str) -> None:
        self._path = Path(__file__).parent / name

    @cached_property
    def _module(self) -> Module:
        return load(self._path)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return getattr(self._module, name)  # type: ignore[no-any-return]
