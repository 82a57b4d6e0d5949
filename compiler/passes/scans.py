"""Gathers each cycle of stages into a scan.

h[b, t] = a[b, t] * h[b, t - 1] + x[b, t]    ->    scan forwards along t: h[b, t] = ...
"""

from __future__ import annotations

from gradloom.compiler.ir.graph import Graph
from gradloom.compiler.ir.recurrences import in_scans


def gather_scans(graph: Graph) -> Graph:
    return graph.with_nodes(in_scans(graph.stages))
