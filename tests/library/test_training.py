"""Activations, normalizations and the loss, beside their textbook formulas in f64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import gradloom as gl
from gradloom import ops

RANDOM = np.random.default_rng(0)
X = 3 * RANDOM.normal(size=(2, 3, 37))
GAIN, BIAS = RANDOM.normal(size=(2, 37))
LABELS = RANDOM.integers(37, size=(2, 3))


def standardized(x, eps):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps)


def response_normalized(x):
    channel = np.arange(x.shape[-1])
    is_near = abs(channel[:, None] - channel) <= 2
    return x / (2 + 0.1 * (x * x @ is_near)) ** 0.75


LAYERS = {
    "gelu": (ops.gelu, lambda x: x * special.ndtr(x), [X]),
    "gelu, tanh form": (
        lambda x: ops.gelu(x, approximate=True),
        lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
        [X],
    ),
    "silu": (ops.silu, lambda x: x * special.expit(x), [X]),
    "layer_norm": (ops.layer_norm, lambda x, g, b: standardized(x, 1e-5) * g + b, [X, GAIN, BIAS]),
    "layer_norm, bare": (lambda x: ops.layer_norm(x, eps=0.5), lambda x: standardized(x, 0.5), [X]),
    "rms_norm": (
        ops.rms_norm,
        lambda x, gain: x * gain / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-6),
        [X, GAIN],
    ),
    "batch_norm": (
        lambda x: ops.batch_norm(x, *ops.moments(x, -1, keep_dims=True)),
        lambda x: standardized(x, 0.001),
        [X],
    ),
    "local_response_normalization": (
        lambda x: ops.local_response_normalization(x, 2, 2, 0.1, 0.75),
        response_normalized,
        [X],
    ),
    "softmax_cross_entropy": (
        lambda x: ops.softmax_cross_entropy(x, LABELS),
        lambda x: -np.take_along_axis(special.log_softmax(x, -1), LABELS[..., None], -1)[..., 0],
        [X],
    ),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-14)])
@pytest.mark.parametrize("name", LAYERS)
def test_values(name, dtype, tolerance):
    layer, reference, args = LAYERS[name]
    y = layer(*(arg.astype(dtype) for arg in args))
    assert y.dtype == dtype
    assert_allclose(y, reference(*args), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", LAYERS)
def test_gradients_to_second_order(name):
    layer, _, args = LAYERS[name]
    gl.check_grads(layer, tuple(args), order=2)


def test_layer_norm_survives_a_large_mean_and_a_constant_row():
    x = np.float32([[1, 2, 3, 6], [0, 0, 0, 0]]) + 100_000
    assert_allclose(ops.layer_norm(x), standardized(x.astype(float), 1e-5), rtol=1e-6)


def summed_loss(logits, labels):
    return ops.sum(ops.softmax_cross_entropy(logits, labels))


def test_cross_entropy_of_masked_and_huge_logits():
    logits, labels = np.float32([[-np.inf, 0, 0], [1e9, 1e9, 0], [500, 0, 0]]), np.int32([1, 0, 2])
    assert_allclose(ops.softmax_cross_entropy(logits, labels), [np.log(2), np.log(2), 500])
    want = [[0, -0.5, 0.5], [-0.5, 0.5, 0], [1, 0, -1]]
    assert_array_equal(gl.grad(summed_loss)(logits, labels), want)


@pytest.mark.parametrize("function", [summed_loss, gl.jit(gl.grad(summed_loss))])
@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_is_an_error(function, label):
    with pytest.raises(gl.Error, match=f"softmax_cross_entropy: index {label} .* size is 3"):
        function(np.zeros((2, 3), np.float32), np.array([0, label]))


@pytest.mark.parametrize(
    ("name", "args", "cause"),
    [
        ("gelu", [X, "tanh"], "`approximate` must be True or False"),
        ("layer_norm", [X, GAIN[:5]], "5 in `gain"),
        ("layer_norm", [X, GAIN, BIAS, -1], "`eps` must be at least 0"),
        ("batch_norm", [X, BIAS, GAIN, None, None, None], "`variance_epsilon` must be a number"),
        ("local_response_normalization", [X, 1.5], "`depth_radius` must be an int"),
        ("softmax_cross_entropy", [X, X[..., 0]], "`labels` must be i32"),
        ("softmax_cross_entropy", [X, LABELS.T], "in `labels"),
        ("softmax_cross_entropy", [LABELS, LABELS[:, 0]], "`logits` must be f32 or f64"),
    ],
)
def test_refusals_name_the_op_the_argument_and_the_cause(name, args, cause):
    with pytest.raises(gl.Error, match=f"{name}: .*{cause}"):
        getattr(ops, name)(*args)
