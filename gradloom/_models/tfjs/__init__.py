"""Reads the graph models and layers models of TensorFlow.js."""

from __future__ import annotations

import json
from pathlib import Path

from gradloom._models.network import Network
from gradloom._models.tfjs.fields import field
from gradloom._models.tfjs.graph import read_graph
from gradloom._models.tfjs.layers import read_layers
from gradloom._models.tfjs.weights import read_weights
from gradloom.dsl.diagnostics import Error


def read(file: Path) -> Network:
    try:
        model = json.loads(file.read_bytes())
    except ValueError as error:
        raise Error(f"it is cut short, or is not JSON: {error}") from None
    if not isinstance(model, dict) or "modelTopology" not in model:
        raise Error("it is not a model of TensorFlow.js: it has no `modelTopology`")
    try:
        topology = field(model, "modelTopology", dict)
        weights = read_weights(file, field(model, "weightsManifest", list, []))
        return read_graph(model, weights) if "node" in topology else read_layers(topology, weights)
    except Error:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise Error(f"it is malformed: {error!r}") from None
