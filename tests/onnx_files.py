"""Small ONNX files, written from ONNX's own text syntax."""

import importlib
import os

import numpy as np
import pytest


def required(module):
    """Optional for users, but CI must not lose its tests without a word."""
    is_ci = os.environ.get("CI") == "true"
    return (importlib.import_module if is_ci else pytest.importorskip)(module)


def write_model(path, graph, weights=None, renamed=None):
    """Each node is named `make_y`, after its first output. `renamed` then changes any name."""
    onnx = required("onnx")
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]>\n{graph}')
    graph, renamed = model.graph, renamed or {}
    graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in (weights or {}).items())
    for node in graph.node:
        node.name = f"make_{node.output[0]}"
        for names in (node.input, node.output):
            names[:] = [renamed.get(name, name) for name in names]
    for part in (*graph.node, *graph.input, *graph.output, *graph.initializer):
        part.name = renamed.get(part.name, part.name)
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path)
    return path


_AWKWARD = """
awkward (float[8, 32] a, float[32] b, float[32] c, float[32] d, float[32] e)
    => (float[8, 8] y, float[32] z) {
    shifted = Add(a, b)
    product = MatMul(shifted, w)
    turned = Transpose(product)
    y = MatMul(product, turned)
    z = Sum(c, d, e)
}"""
_MARKUP = "</script><img src=x>*/ \"'`${a}\\\nNEXT\r\x1b[2J é名\u2028"
_REPEATS = 1000
_AWKWARD_NAMES = {
    "a": _MARKUP,
    "b": "int",
    "c": "x.1",
    "d": "X/1",
    "e": "long" * _REPEATS,
    "w": f"weight {_MARKUP}",
    "y": f"output {_MARKUP}",
    "z": "workspace",
    "make_product": f"{_MARKUP}{'node' * _REPEATS}",
    "make_y": "node" * _REPEATS,
    "make_z": "",
}
_random = np.random.default_rng(0)
_W, *AWKWARD_X = (_random.random(s, np.float32) for s in [(32, 32), (8, 32), *[32] * 4])


def awkward_model(folder):
    return write_model(folder / "<b>it's.onnx", _AWKWARD, {"w": _W}, _AWKWARD_NAMES)


def awkward_results():
    a, b, c, d, e = AWKWARD_X
    product = (a + b) @ _W
    return product @ product.T, c + d + e
