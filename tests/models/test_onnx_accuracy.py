"""Where the importer has arithmetic of its own, and ONNX Runtime is no reference."""

import numpy as np
from models.onnx_text import loaded
from numpy.testing import assert_allclose


def test_lengths_do_not_overflow_into_zeros():
    model = loaded("g (float[2, 2] x) => (float[2, 2] y) { y = LpNormalization(x) }")
    y = model(np.float32([[3e20, -4e20], [0, 0]]))["y"]
    assert_allclose(y, [[0.6, -0.8], [0, 0]], rtol=1e-6)


def test_training_statistics_cancel_a_large_constant():
    model = loaded("""
        g (float[3, 1] x, float[1] v) => (float[3, 1] y, float[1] m, float[1] s) {
            y, m, s = BatchNormalization<training_mode = 1>(x, v, v, v, v)
        }
    """)
    assert_allclose(model(np.full((3, 1), 100000.1, np.float32), np.float32([0.3]))["y"], 0.3)
