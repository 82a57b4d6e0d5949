"""Large 3x3 convolutions by constant filters, against sums in f64."""

import numpy as np
import pytest
from models.onnx_nodes import load
from models.test_onnx_layers import Layer

import gradloom as gl


def convolved(x, w, pads):
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), pads[0::2], pads[1::2]])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, w, optimize=True)


@pytest.mark.parametrize(
    ("shape", "pads"), [((1, 32, 27, 30), [1] * 4), ((4, 33, 16, 14), [0, 2, 1, 0])]
)
def test_tiles_give_the_sums_of_windows(shape, pads):
    w = np.random.default_rng(0).uniform(-1, 1, (40, shape[1], 3, 3)).astype(np.float32)
    layer = Layer("Conv", shape, w, pads=pads)
    model, (x,) = load(layer.file()), layer.arrays.values()
    stages = model.lower(x)._compilation.graph.stages
    expected = convolved(x, w, pads)
    assert sum(stage.iterations for stage in stages) < 0.6 * expected.size * w[0].size
    assert np.abs(model(x)["y0"] - expected).max() < 1e-5 * np.abs(expected).max()

    (dx,) = gl.vjp(lambda x: model(x)["y0"], x)[1](expected.astype(np.float32))
    np.testing.assert_allclose(np.vdot(dx, x.astype(float)), np.vdot(expected, expected), rtol=1e-5)
