"""Models in ONNX's own text syntax. Importing this skips a test without the packages."""

import os

import numpy as np
import pytest

if os.environ.get("CI") != "true":
    pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")

import onnx
from models.onnx_nodes import load, runtime_session

__all__ = ["agrees", "loaded", "onnx", "parsed"]


def parsed(text, opset=18, **weights):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]>'
    proto = onnx.parser.parse_model(f"{header}\n{text}")
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    return proto


def loaded(text, opset=18, **weights):
    return load(parsed(text, opset, **weights).SerializeToString())


def agrees(proto, *inputs):
    """Holds our outputs against ONNX Runtime's, and gives the model."""
    model = load(serialized := proto.SerializeToString())
    session = runtime_session(serialized)
    expected = session.run(None, dict(zip(model.inputs, inputs, strict=True)))
    for ours, theirs in zip(model(*inputs).values(), expected, strict=True):
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)
    return model
