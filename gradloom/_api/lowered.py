"""What `lower` returns: a traced graph, to be compiled, read, profiled or exported."""

from __future__ import annotations

import html
import math
import os
from collections.abc import Mapping
from copy import copy
from numbers import Real
from pathlib import Path

from gradloom._api.compiled import Compiled, Variant
from gradloom._files.paths import path_text
from gradloom._files.writing import vet_destinations, write_files
from gradloom._inspect.extra import require_extra
from gradloom._inspect.listings import listing
from gradloom._inspect.outline import Outline
from gradloom._inspect.profile import Profile, measure
from gradloom._inspect.tuning import tune
from gradloom._native.calls import compile_graph
from gradloom._native.folding import fold_constants
from gradloom._native.formulas import slot_of
from gradloom._native.machine_code import find_target, host_target, scheduled
from gradloom._process.compiling import compiling
from gradloom._tracing.signature import Signature
from gradloom._values.arrays import Argument
from gradloom._values.quoting import quoted
from gradloom.compiler.ir.graph import Graph
from gradloom.compiler.passes.wide_inputs import with_wide_inputs
from gradloom.compiler.pipeline import Compilation
from gradloom.dsl.diagnostics import Error
from gradloom.dsl.limits import within_resources


class Lowered:
    """A function at the given shapes, in each of the forms that the compiler takes it through."""

    def __init__(self, traced: Graph, signature: Signature) -> None:
        self._signature, self._name = signature, signature.name
        with compiling(self._name):
            self._compilation = Compilation(fold_constants(traced), host_target())
        wide = with_wide_inputs(traced, [not is_spec for is_spec in signature.are_specs])
        self._with_wide_inputs = None if wide is traced else wide

    def _exported(self) -> Graph:
        """For an array of a narrow type, C passes the wide one."""
        wide = self._with_wide_inputs
        return fold_constants(wide) if wide else self._compilation.source

    def compile(self) -> Compiled:
        """A function for any sizes that the Dims allow. It takes no compile-time arguments."""
        graph, signature = self._compilation.source, self._signature
        flags, names = signature.are_numbers, signature.arguments
        call = compile_graph(
            graph, flags, name=self._name, names=names, plans=self._compilation.plans
        )
        variant = Variant(list(map(slot_of, graph.inputs, flags)), call, [*graph.donors.values()])
        assert signature.argument_tree
        parameters = dict(zip(*signature.argument_tree[1:]))
        return Compiled(self._name, parameters, signature.result_tree, names, [variant], "lowered")

    def tune(self, seconds: float = 10) -> Lowered:
        """The same program, with the fastest schedules that about so long a search can measure.

        It runs on random data, as `profile` does. Sums may then round differently.
        """
        return self._tuned(seconds, {})

    def _tuned(self, seconds: float, inputs: Mapping[str, Argument]) -> Lowered:
        is_number = isinstance(seconds, Real) and not isinstance(seconds, bool)
        if not is_number or not 0 <= seconds < math.inf:
            raise Error(f"tune: the time must be a number of seconds, got {quoted(seconds)}")
        tuned, source = copy(self), self._compilation.source
        with within_resources(f"tune {self._name}"), compiling(self._name):
            plans = tune(self._name, self._compilation, inputs, float(seconds))
        tuned._compilation = Compilation(source, host_target(), plans)
        return tuned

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
        """Runs on random data, and gives the time and speed of each kernel. Prints as a table.

        Each Dim has its typical size.
        """
        return self._profile({})

    def explore(self, path: str | os.PathLike[str]) -> None:
        """Writes an HTML page with the graph, the code of each kernel, and its profile."""
        name = path_text("explore", path, example="page.html")
        vet_destinations([name], ())
        write_files([(name, self._page({}).encode())])

    def _profile(self, inputs: Mapping[str, Argument]) -> Profile:
        with compiling(self._name):
            return measure(self._name, self._outline(), inputs)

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
        from gradloom._export.export import export  # reading the IR need not wait for it

        for other in others:
            if not isinstance(other, Lowered):
                raise Error(
                    f"export: after the path come more results of `lower`, got {quoted(other)}\n"
                    'Give options by name, as in target="aarch64".'
                )
        return export(
            [each._exported() for each in (self, *others)],
            [each._signature for each in (self, *others)],
            [each._compilation.plans for each in (self, *others)],
            path_text("export", path, example="out/name"),
            target=target,
            max_threads=max_threads,
            static=static,
            shared=shared,
        )
