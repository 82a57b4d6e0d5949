"""A traced graph on its way to machine code."""

from __future__ import annotations

import functools
import html
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from gradloom._arrays import Argument, Spec
from gradloom._inspect.extra import require_extra
from gradloom._inspect.listings import listing
from gradloom._inspect.outline import Outline
from gradloom._inspect.profile import Profile, measure
from gradloom._machine_code import find_target, host_target, machine_code, scheduled
from gradloom._progress import compiling
from gradloom._trees import Structure, flatten, leaf_names
from gradloom.compiler.frontend.values import is_number
from gradloom.compiler.ir.fingerprint import graph_fingerprint
from gradloom.compiler.ir.graph import Graph
from gradloom.compiler.passes.prune import prune
from gradloom.compiler.pipeline import Compilation
from gradloom.dsl.diagnostics import Error
from gradloom.runtime.executable import Executable, Slot

# Takes plain arrays and numbers. Returns None if they are not of the kinds it was compiled for.
NativeCall = Callable[..., Any]
Code = tuple[NativeCall, Structure]  # with the tree that its results fill


def no_code(*arguments: Any) -> None:
    """Declines every call, as compiled code does for arguments of another kind."""


NO_CODE: Code = no_code, None
_UNNAMED = "the function"


@dataclass(frozen=True)
class Signature:
    """What a graph forgets about the function that it was traced from."""

    name: str
    arguments: tuple[str, ...]  # one for each input of the graph, such as `params.conv.0`
    are_numbers: tuple[bool, ...]  # whether each was given as a Python number
    argument_tree: Structure  # a dict, by parameter, of all that is not static
    results: tuple[str, ...]  # one for each output of the graph
    result_tree: Structure

    @classmethod
    def of(
        cls, name: str, arguments: Mapping[str, Any], results: Iterable[str], result_tree: Structure
    ) -> Signature:
        leaves, tree = flatten(dict(arguments))
        names = [leaf for key in arguments for leaf in leaf_names(flatten(arguments[key])[1], key)]
        return cls(
            name, tuple(names), tuple(map(is_number, leaves)), tree, tuple(results), result_tree
        )


class Lowered:
    """A function at fixed shapes, in each of the forms that the compiler takes it through."""

    def __init__(self, graph: Graph, signature: Signature) -> None:
        self._compilation, self._signature = Compilation(graph, host_target()), signature
        self._name = signature.name

    def text(
        self, stage: str = "llvm", *, kernel: int | str | None = None, target: str = "host"
    ) -> str:
        """One of "graph", "loops", "llvm", "llvm-opt", "asm" and "mlir". Its format may change.

        `kernel` is the number or the name of the only one to print. `target` is as for `export`.
        """
        compilation, chosen = self._compilation, find_target(target)
        if chosen != compilation.target:
            compilation = Compilation(compilation.source, chosen)
        with compiling(self._name):
            return listing(compilation, stage, kernel)

    def profile(self) -> Profile:
        """Runs on random data, and gives the time and speed of each kernel. Prints as a table."""
        return self._profile({})

    def explore(self, path: str | os.PathLike[str]) -> None:
        """Writes an HTML page with the graph, the code of each kernel, and its profile."""
        page = self._page({})
        try:
            Path(path).write_text(page, encoding="utf-8")
        except OSError as error:
            raise Error(f"cannot write {path}: {error.strerror or error}") from None

    def _profile(self, inputs: Mapping[str, Argument]) -> Profile:
        with compiling(self._name):
            return measure(self._outline(), inputs)

    def _page(self, inputs: Mapping[str, Argument] | None) -> str:
        """Without `inputs` nothing is run, and the page has no profile."""
        require_extra()
        from gradloom._inspect.page import page  # it imports the extra

        with compiling(self._name):
            profile = None if inputs is None else self._profile(inputs)
            return page(self._name, self._outline(), profile)

    def _outline(self) -> Outline:
        scheduled(self._compilation)
        return Outline(self._compilation)

    def _repr_html_(self) -> str:
        """For notebooks. A frame keeps the page's script and styles to itself."""
        try:
            source = html.escape(self._page(None))
        except Error as error:
            return f"<pre>{html.escape(self.text('graph'))}\n{html.escape(str(error))}</pre>"
        style = "width: 100%; height: 720px; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{source}"></iframe>'

    def __repr__(self) -> str:
        return f"<lowered {self._name}({', '.join(self._signature.arguments)})>"

    def export(self, path: str | os.PathLike[str], *others: Lowered, **options: Any) -> Any:
        """Compiles ahead of time, together with any `others`."""
        from gradloom._export.export import export  # it imports this module

        return export([self, *others], path, **options)


def compile_graph(
    graph: Graph, are_numbers: Sequence[bool], returns_tuple: bool = True, name: str = _UNNAMED
) -> NativeCall:
    with compiling(name):
        code = machine_code(graph, host_target())
    constants, messages = list(graph.constants.values()), code.messages
    return Executable(
        code.object_file,
        inputs=[Slot(t.shape, t.dtype.numpy, flag) for t, flag in zip(graph.inputs, are_numbers)],
        constants=[constants[place] for place in code.constants],
        outputs=[Slot(tensor.shape, tensor.dtype.numpy) for tensor in graph.outputs],
        arena_bytes=code.arena_bytes,
        scratch_bytes=code.scratch_bytes,
        returns_tuple=returns_tuple,
        on_failure=lambda check, value: Error(str(value).join(messages[check - 1])),
        name=name,
    ).call


def are_numbers(arguments: Sequence[Argument]) -> tuple[bool, ...]:
    if any(isinstance(argument, Spec) for argument in arguments):
        raise Error("a Spec has no values to compute with. Pass it to `lower`, or pass an array.")
    return tuple(not isinstance(argument, np.ndarray) for argument in arguments)


def run_graph(graph: Graph, arguments: Sequence[Argument], name: str = _UNNAMED) -> tuple[Any, ...]:
    return ready_to_run(graph, arguments, name)()


def ready_to_run(
    graph: Graph, arguments: Sequence[Argument], name: str
) -> Callable[[], tuple[Any, ...]]:
    """Compiles a graph that is traced anew for each call. Equal graphs share their machine code."""
    graph = prune(graph)
    arguments = [*arguments, *graph.constants.values()]
    graph = replace(graph, inputs=(*graph.inputs, *graph.constants), constants={})
    call = _shared_code(_Request(graph_fingerprint(graph), are_numbers(arguments), name, graph))
    return functools.partial(call, *arguments)


@dataclass(frozen=True)
class _Request:
    fingerprint: Hashable
    are_numbers: tuple[bool, ...]
    name: str
    graph: Graph = field(compare=False)


@functools.lru_cache(maxsize=256)
def _shared_code(request: _Request) -> NativeCall:
    return compile_graph(request.graph, request.are_numbers, name=request.name)
