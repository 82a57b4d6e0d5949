"""ONNX models. `reader.py` makes a network of a file, whose ops are looked up in `table.py`."""

from __future__ import annotations

import importlib.util
from pathlib import Path

from gradloom._models.network import Network
from gradloom.dsl.diagnostics import Error


def read(file: Path) -> Network:
    if not importlib.util.find_spec("onnx"):
        raise Error("ONNX files need the package `onnx`. Install it: pip install onnx")
    network: Network = importlib.import_module(f"{__package__}.reader").read(file)
    return network
