"""Finds the statements behind a stage. Inlining forgets them, but the traced graph has them all."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gradloom.compiler.ir.expr import Load
from gradloom.compiler.ir.graph import Stage
from gradloom.compiler.ir.traversal import producers, reachable
from gradloom.compiler.pipeline import Compilation
from gradloom.dsl.diagnostics import Span

Key = tuple[str, Span | None]  # tells a stage across the passes, some of which give it a new tensor


class Attribution:
    def __init__(self, compilation: Compilation, scheduled: Sequence[Stage]) -> None:
        traced = compilation.source.stages
        self._outputs = dict(zip(compilation.graph.outputs, compilation.source.outputs))
        self._producers = producers(traced)
        self._namesakes = {_key(stage): stage for stage in traced}
        self._kept = {_key(self._as_traced(stage)) for stage in scheduled}
        # `y = f(x)` only copies the result of `f`. That line belongs to `f`, not to y's readers.
        self._calls: defaultdict[Stage, list[Stage]] = defaultdict(list)
        for stage in traced:
            if (callee := self._callee(stage)) and _key(callee) in self._kept:
                self._calls[callee].append(stage)
        self._claimed = {call for calls in self._calls.values() for call in calls}

    def spans(self, stage: Stage) -> list[Span]:
        """Its own statement, those that call for it, and those that were inlined into it."""
        traced = self._as_traced(stage)
        sources = [stage, *self._calls.get(traced, ()), *reachable([traced], self._inlined)]
        spans = list(dict.fromkeys(source.span for source in sources if source.span))
        return [span for span in spans if not _is_in_header(span)] or spans[:1]

    def _as_traced(self, stage: Stage) -> Stage:
        tensor = self._outputs.get(stage.tensor, stage.tensor)
        traced = self._producers.get(tensor) or self._namesakes.get(_key(stage), stage)
        # An output takes the place of the stage that it was a copy of.
        copies = reachable([traced], lambda copy: filter(None, [self._copied(copy)]))
        return next((copy for copy in copies if copy.span == stage.span), traced)

    def _inlined(self, reader: Stage) -> Iterator[Stage]:
        for source in filter(None, map(self._producers.get, reader.reads)):
            if _key(source) not in self._kept and source not in self._claimed:
                yield source

    def _callee(self, stage: Stage) -> Stage | None:
        """The last stage of the op or the reduction whose result this one merely copies."""
        source, borders = self._copied(stage), 0
        while source and _is_in_header(source.span):
            source, borders = self._copied(source), borders + 1
        if not (source and source.span and stage.span) or _is_in_header(stage.span):
            return None
        is_own_part = (
            source.span.source is stage.span.source and source.span.line == stage.span.line
        )
        return source if borders or is_own_part else None

    def _copied(self, stage: Stage) -> Stage | None:
        if isinstance(stage.body, Load) and stage.is_elementwise:
            return self._producers.get(stage.body.tensor)
        return None


def _key(stage: Stage) -> Key:
    return stage.tensor.name, stage.span


def _is_in_header(span: Span | None) -> bool:
    """The copies at the border of an op or a rule point there, and say nothing about the work."""
    if span is None:
        return False
    return span.source.text.startswith(("op ", "grad "), span.start - span.column + 1)
