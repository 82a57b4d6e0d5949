"""What `lower` returns: a traced graph, to be read, profiled or exported."""

from __future__ import annotations

import html
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradloom._arrays import Argument
from gradloom._inspect.extra import require_extra
from gradloom._inspect.listings import listing
from gradloom._inspect.outline import Outline
from gradloom._inspect.profile import Profile, measure
from gradloom._machine_code import find_target, host_target, scheduled
from gradloom._output_files import write_files
from gradloom._progress import compiling
from gradloom._trees import Structure, flatten, leaf_names
from gradloom.compiler.frontend.values import is_number
from gradloom.compiler.ir.graph import Graph
from gradloom.compiler.pipeline import Compilation
from gradloom.dsl.diagnostics import Error
from gradloom.dsl.limits import within_resources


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
        with within_resources(f"compile {self._name}"), compiling(self._name):
            return listing(compilation, stage, kernel)

    def profile(self) -> Profile:
        """Runs on random data, and gives the time and speed of each kernel. Prints as a table."""
        return self._profile({})

    def explore(self, path: str | os.PathLike[str]) -> None:
        """Writes an HTML page with the graph, the code of each kernel, and its profile."""
        write_files([(os.fsdecode(path), self._page({}).encode())])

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

    def export(
        self,
        path: str | os.PathLike[str],
        *others: Lowered,
        target: str = "host",
        max_threads: int | None = None,
        static: bool = False,
        shared: bool = False,
    ) -> list[Path]:
        """Writes an object file, a C header and a manifest, and returns their paths.

        `others` are the same function at other shapes. `static` and `shared` add libraries.
        """
        from gradloom._export.export import export  # it imports this module

        return export(
            [self, *others],
            path,
            target=target,
            max_threads=max_threads,
            static=static,
            shared=shared,
        )
