"""Holds what a flow's machine code prints against what its source prints in Python."""

import io
import re
from contextlib import redirect_stdout

import numpy as np

from reference.agreement import graph_of
from reference.comparison import assert_same_outcome, outcome
from reference.interpreter import interpret
from reference.machine import Compiled
from reference.python_loops import printing_in_python, traced
from reference.transforms import Vmap


def check_lines(flow, arguments, target, transforms):
    """The flow calls no op. Returns the number of lines."""
    function, in_python = traced(flow, prints=True), printing_in_python(flow)
    graphs = [graph_of(function, arguments)]
    for transform in transforms:
        function, arguments = transform.apply(function, graphs[-1], arguments)
        graphs.append(graph_of(function, arguments))
    results, lines = _lines_of(Compiled(graphs[-1], target).run, arguments)
    assert_same_outcome(results, outcome(interpret, graphs[-1], arguments), graphs[-1], "output")
    if isinstance(results, str):  # Python stops at the fault, and compiled code goes on
        return len(lines)
    items = [_lines_of(in_python, *call)[1] for call in _calls_of(transforms, graphs, arguments)]
    assert len(lines) == sum(map(len, items)), "the numbers of lines differ"
    for expected in items:  # the lines of a batch's items are interleaved
        remaining = iter(lines)
        assert all(any(_is_same(line, other) for other in remaining) for line in expected)
    return len(lines)


def _lines_of(function, *arguments):
    """The outcome, and the first word and the numbers of each line."""
    with redirect_stdout(io.StringIO()) as stream, np.printoptions(threshold=1 << 30):
        results = outcome(function, *arguments)
    lines = re.findall(r"(takes|gives)([^tg]*)", stream.getvalue())
    return results, [(verb, np.array(re.findall(r"[-+.\de]+", x), float)) for verb, x in lines]


def _calls_of(transforms, graphs, arguments):
    """The arguments of each call of the innermost function that one call stands for."""
    calls = [arguments]
    for transform, graph in reversed(list(zip(transforms, graphs))):
        if isinstance(transform, Vmap) and graph.inputs:
            axes = transform._axes(graph)[0]
            calls = [
                [x if axis is None else x.take(item, axis) for x, axis in zip(call, axes)]
                for call in calls
                for item in range(transform.size)
            ]
        calls = [call[: len(graph.inputs)] for call in calls]
    return calls


def _is_same(a, b):
    return a[0] == b[0] and a[1].shape == b[1].shape and np.allclose(a[1], b[1], atol=1e-5)
