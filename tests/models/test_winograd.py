"""Large convolutions by constant filters, against sums in f64."""

import numpy as np
import pytest
from models.onnx_nodes import load
from models.test_onnx_layers import Layer

import gradloom as gl
from gradloom._models import winograd


def convolved(x, w, pads):
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), pads[0::2], pads[1::2]])
    windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[2:], (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, w, optimize=True)


@pytest.mark.parametrize(
    ("shape", "taps", "pads"),
    [
        ((1, 32, 27, 30), 3, [1] * 4),
        ((4, 33, 16, 14), 3, [0, 2, 1, 0]),
        ((2, 32, 15, 18), 5, [2, 1, 2, 0]),
    ],
)
def test_tiles_give_the_sums_of_windows(shape, taps, pads):
    w = np.random.default_rng(0).uniform(-1, 1, (40, shape[1], taps, taps)).astype(np.float32)
    layer = Layer("Conv", shape, w, pads=pads)
    model, (x,) = load(layer.file()), layer.arrays.values()
    stages = model.lower(x)._compilation.graph.stages
    expected = convolved(x, w, pads)
    assert sum(stage.iterations for stage in stages) < 0.6 * expected.size * w[0].size
    assert np.abs(model(x)["y0"] - expected).max() < 1e-5 * np.abs(expected).max()

    (dx,) = gl.vjp(lambda x: model(x)["y0"], x)[1](expected.astype(np.float32))
    np.testing.assert_allclose(np.vdot(dx, x.astype(float)), np.vdot(expected, expected), rtol=1e-5)


@pytest.mark.parametrize(
    ("taps", "pad", "zeros"), [(3, "same", 1), (5, "same", 2), (3, "valid", 0)]
)
def test_the_channels_may_be_last(taps, pad, zeros):
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, (1, 29, 30, 32)).astype(np.float32)
    w = random.uniform(-1, 1, (taps, taps, 32, 40)).astype(np.float32)
    tiled = gl.jit(lambda x: winograd.conv(x, w, [1, 1], pad, [1, 1]))
    expected = convolved(x.transpose(0, 3, 1, 2), w.transpose(3, 2, 0, 1), [zeros] * 4)
    stages = tiled.lower(x)._compilation.graph.stages
    assert sum(stage.iterations for stage in stages) < 0.6 * expected.size * taps * taps * 32
    assert np.abs(tiled(x).transpose(0, 3, 1, 2) - expected).max() < 1e-5 * np.abs(expected).max()
