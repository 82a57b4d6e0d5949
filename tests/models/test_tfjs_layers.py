"""Layers models as Keras writes them, and what is refused."""

import numpy as np
import pytest
from models.tfjs_files import interpreted, write_model

import gradloom as gl


def random(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def layer(kind, name, **config):
    return {"class_name": kind, "config": {"name": name, **config}}


def load(folder, model, weights, version="2.15.0"):
    topology = {"keras_version": version, "model_config": model}
    return gl.load_model(write_model(folder, topology, weights))


def sequential(*layers):
    return layer("Sequential", "model", layers=layers)


X = random(2, 4, 3)
DENSE = {"dense/kernel": random(3, 2), "dense/bias": random(2)}
EMBEDDING = layer("Embedding", "words", input_dim=5, output_dim=3, mask_zero=True)


def test_a_functional_model_of_keras_3(tmp_path):
    def called(entry, *names):
        history = [{"keras_history": [name, 0, 0]} for name in names]
        tensors = [{"class_name": "__keras_tensor__", "config": config} for config in history]
        return entry | {"inbound_nodes": [{"args": [tensors], "kwargs": {"training": False}}]}

    policy = {"class_name": "DTypePolicy", "config": {"name": "float32"}}
    inner = sequential(layer("Dense", "dense", units=3, use_bias=False, dtype=policy))
    layers = [
        layer("InputLayer", "x", batch_shape=[None, 4, 3]),
        called(layer("Subtract", "y"), "model", "dense"),
        called(inner, "x"),
        called(layer("Dense", "dense", units=3, use_bias=False, activation="hard_sigmoid"), "x"),
    ]
    outer = layer(
        "Functional", "", layers=layers, input_layers=["x", 0, 0], output_layers=["y", 0, 0]
    )
    a, b = random(2, 3, 3)
    model = load(tmp_path, outer, {"model/dense/kernel": a, "dense/kernel": b}, "3.4.1")
    assert (model.inputs, model.outputs) == (["x"], ["y"])
    expected = X @ a - np.clip(X @ b / 6 + 0.5, 0, 1)
    np.testing.assert_allclose(interpreted(model, X)[0], expected, atol=1e-5)


def test_a_gru_of_keras_2_and_the_gradient_of_its_bias(tmp_path):
    def reference(bias):
        h = np.zeros((2, 2))
        for x in X.transpose(1, 0, 2):
            a, b = x @ kernel + bias[0], h @ recurrent + bias[1]
            z, r = np.split(1 / (1 + np.exp(-(a + b)[:, :4])), 2, 1)
            h = z * h + (1 - z) * np.tanh(a[:, 4:] + r * b[:, 4:])
        return h

    kernel, recurrent, bias = random(3, 6), random(2, 6), random(2, 6) / 2
    roles = {"kernel": kernel, "recurrent_kernel": recurrent, "bias": bias}
    gru = layer("GRU", "gru", units=2, reset_after=True, recurrent_activation="sigmoid")
    model = load(tmp_path, sequential(gru), {f"gru/gru_cell_1/{k}": w for k, w in roles.items()})
    np.testing.assert_allclose(interpreted(model, X)[0], reference(bias), atol=1e-5)
    gradients = gl.grad(lambda params: gl.ops.sum(model.apply(params, X)["gru"]))(model.params)
    step = 1e-6 * random(2, 6).astype(float)
    change = (reference(bias + step) - reference(bias - step)).sum() / 2
    assert np.vdot(gradients["gru/gru_cell_1/bias"], step) == pytest.approx(change, rel=1e-3)


K, G = random(2, 3), random(4) + 2
LATE = np.pad(X, [[0, 0], [2, 0], [0, 0]])[:, :4]
AGAINST_NUMPY = [
    (
        "DepthwiseConv1D",
        {"kernel_size": [2], "dilation_rate": [2], "padding": "causal", "use_bias": False},
        {"kernel": K[..., None]},
        LATE * K[0] + X * K[1],
    ),
    (
        "Conv1D",
        {"filters": 3, "kernel_size": [2], "groups": 3, "use_bias": False},
        {"kernel": K[:, None]},
        X[:, :-1] * K[0] + X[:, 1:] * K[1],
    ),
    (
        "BatchNormalization",
        {"axis": [1], "center": False, "scale": False, "epsilon": 0},
        {"moving_mean": G, "moving_variance": G * G},
        X / G[:, None] - 1,
    ),
    (
        "ReLU",
        {"max_value": 0.8, "negative_slope": 0.1, "threshold": 0.2},
        {},
        np.where(X > 0.2, np.minimum(X, 0.8), (X - 0.2) / 10),
    ),
    ("Cropping1D", {"cropping": [1, 0]}, {}, X[:, 1:]),
    ("ZeroPadding1D", {"padding": [2, 1]}, {}, np.pad(X, [[0, 0], [2, 1], [0, 0]])),
    ("UpSampling1D", {"size": 3}, {}, X.repeat(3, 1)),
    ("Rescaling", {"scale": 2, "offset": [1, 2, 3]}, {}, 2 * X + [1, 2, 3]),
]


@pytest.mark.parametrize("kind, config, weights, expected", AGAINST_NUMPY)
def test_against_numpy(kind, config, weights, expected, tmp_path):
    weights = {f"y/{role}": weight for role, weight in weights.items()}
    model = load(tmp_path, sequential(layer(kind, "y", **config)), weights)
    np.testing.assert_allclose(interpreted(model, X)[0], expected, atol=1e-5)


def test_one_message_lists_all_that_we_lack(tmp_path):
    layers = [
        EMBEDDING,
        layer("GlobalAveragePooling1D", "pool"),
        layer("Lambda", "custom"),
        layer("LSTM", "lstm", units=2, stateful=True),
        layer("Dense", "dense", units=2, activation="sparsemax"),
        layer("Dense", "low", units=2, lora_rank=4),
    ]
    with pytest.raises(gl.Error) as refusal:
        load(tmp_path, sequential(*layers), {"words/embeddings": random(5, 3)})
    for part in ("masked sequence", "node `custom`", "stateful=True", "sparsemax", "lora_rank=4"):
        assert part in str(refusal.value)


@pytest.mark.parametrize(
    "weights, message",
    [
        ({"dense/kernel": random(3, 2)}, "no `bias` for the layer 'dense'"),
        (DENSE | {"other/bias": random(2)}, "no layer takes the weight 'other/bias'"),
        (DENSE | {"dense/bias": random(1)}, r"`dense` .* `bias` must be \[2\], but is \[1\]"),
        (
            {"a/dense/kernel": X, "b/dense/kernel": X},
            "could be 'a/dense/kernel' or 'b/dense/kernel'",
        ),
    ],
)
def test_weights_must_suit_the_layers(weights, message, tmp_path):
    with pytest.raises(gl.Error, match=message):
        load(tmp_path, sequential(layer("Dense", "dense", units=2)), weights).lower(X)


@pytest.mark.parametrize("wrap, version", [(False, "3.16.0"), (True, "2.15.0")])
def test_masks_that_keras_and_tensorflow_js_treat_differently(wrap, version, tmp_path):
    rnn = layer("SimpleRNN", "rnn", units=3, use_bias=False, return_sequences=True)
    layers = [layer("Bidirectional", "rnn", layer=rnn)] if wrap else [rnn, rnn]
    owners = ["rnn/forward_rnn", "rnn/backward_rnn"] if wrap else ["rnn"]
    weights = {
        f"{o}/{role}": random(3, 3) for o in owners for role in ("kernel", "recurrent_kernel")
    }
    weights["words/embeddings"] = random(5, 3)
    with pytest.raises(gl.Error, match="masked sequence"):
        load(tmp_path, sequential(EMBEDDING, *layers), weights, version)


def test_shared_models_cannot_multiply_without_bound(tmp_path):
    model = layer("Dropout", "inner")
    for _ in range(40):
        calls = {"inbound_nodes": [[["x", 0, 0]], [["inner", 0, 0]]]}
        ends = {"input_layers": [["x", 0, 0]], "output_layers": [["inner", 1, 0]]}
        model = layer("Model", "inner", layers=[layer("InputLayer", "x"), model | calls], **ends)
    with pytest.raises(gl.Error, match="calls more than"):
        load(tmp_path, model, {})
