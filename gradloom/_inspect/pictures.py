"""Draws the graph with Graphviz. A node's classes tell its launch and stage: `call3 stage0`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from pygraphviz import AGraph

from gradloom._inspect.outline import Outline, Run
from gradloom._inspect.wording import shortened
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.printing import printable, type_text
from gradloom.runtime.units import size_text

# Past this many stages, a picture of them all is too large to read.
MOST_STAGES = 60
_LONGEST_LABEL = 36


class _Picture:
    """The page's style sheet gives the colours."""

    def __init__(self, **layout: object) -> None:
        self.graph = AGraph(directed=True, bgcolor="transparent", nodesep=0.15, **layout)
        for attributes in (self.graph.graph_attr, self.graph.node_attr):
            attributes.update(fontname="Courier", fontsize=10)
        self.graph.node_attr.update(shape="box", style="rounded", height=0.3, margin="0.08,0.04")
        self.graph.edge_attr.update(arrowsize=0.6)
        self.nodes: dict[Hashable, str] = {}

    def node(self, key: Hashable, lines: Sequence[str], classes: str) -> str:
        self.nodes[key] = name = f"n{len(self.nodes)}"
        self.graph.add_node(name, label=_label(*lines), **{"class": classes})
        return name

    def edge(self, source: Hashable, reader: Hashable, is_saved: bool = False) -> None:
        self.graph.add_edge(self.nodes[source], self.nodes[reader], **{"class": "saved" * is_saved})

    def svg(self) -> str:
        text: str = self.graph.draw(format="svg", prog="dot").decode()
        return text[text.index("<svg") :]


def whole_picture(outline: Outline) -> str:
    if len(outline.stages) <= MOST_STAGES:
        return stage_picture(outline, outline.runs)
    return _kernel_picture(outline)


def stage_picture(outline: Outline, runs: Sequence[Run]) -> str:
    """The stages of these launches, each launch in a frame, and the tensors that they read."""
    picture, outputs = _Picture(ranksep=0.25), _outputs(outline)

    def node(tensor: Tensor, *classes: str) -> str:
        roles = {"backward": outline.backward, "saved": outline.saved, "output": outputs}
        classes += tuple(role for role, tensors in roles.items() if tensor in tensors)
        return picture.node(tensor, [outline.name_of(tensor), type_text(tensor)], " ".join(classes))

    for run in runs:
        call, stages = f"call{run.step}", enumerate(run.group.stages)
        members = [node(outline.result(stage), call, f"stage{k}") for k, stage in stages]
        style = {"class": call, "labeljust": "l", "style": "rounded"}
        label = _label(f"kernel {run.number}", *filter(None, [run.place]))
        picture.graph.add_subgraph(members, f"cluster{run.step}", label=label, **style)
    for stage in (stage for run in runs for stage in run.group.stages):
        for tensor in outline.reads(stage):
            if tensor not in picture.nodes:
                writer = outline.writers.get(tensor)
                node(tensor, "input", *([f"call{writer.step}"] if writer else []))
            is_saved = tensor in outline.saved and stage.tensor in outline.backward
            picture.edge(tensor, outline.result(stage), is_saved)
    return picture.svg()


def _kernel_picture(outline: Outline) -> str:
    """A node for each launch. Saved tensors get no edge: it would span the graph."""
    picture = _Picture(
        ranksep=0.2, splines="line", nslimit=1, mclimit=0.1, outputorder="edgesfirst"
    )
    edges = []
    for run in outline.runs:
        is_backward = not outline.backward.isdisjoint(run.group.writes)
        saved = sum(tensor.bytes for tensor in outline.saved & run.group.writes - run.group.private)
        lines = [
            f"{run.number} {outline.results(run)}",
            *filter(None, [run.place]),
            *[f"saves {size_text(saved)}"] * bool(saved),
        ]
        picture.node(
            run, lines, f"call{run.step}{' backward' * is_backward}{' saved' * bool(saved)}"
        )
        for tensor in (origin for t in run.launch.arguments for origin in outline.origins(t)):
            writer = outline.writers.get(tensor, run)
            if writer is not run and not (is_backward and tensor in outline.saved):
                edges.append((writer, run))
    for edge in edges:  # in a loop, one may come from a later launch
        picture.edge(*edge)
    return picture.svg()


def _outputs(outline: Outline) -> set[Tensor]:
    return {origin for y in outline.compilation.graph.outputs for origin in outline.origins(y)}


def _label(*lines: str) -> str:
    """Graphviz gives a meaning to backslashes, to entities, and to a label in angle brackets."""
    short = (shortened(line, _LONGEST_LABEL) for line in lines)
    escapes = str.maketrans({"\\": "&#92;&#92;", "&": "&amp;", "<": "&lt;"})
    return "\\n".join(printable(line).translate(escapes) for line in short)
