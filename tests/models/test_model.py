"""`Model`: its names, its checks, its weights, and the transforms over it."""

import pickle

import numpy as np
import pytest
from models.onnx_text import loaded

import gradloom as gl

random = np.random.default_rng(0)
X, W, B = (random.normal(size=shape).astype(np.float32) for shape in [(2, 20), (20, 30), (30,)])
IDS = np.array([4, -1])


@pytest.fixture(scope="module")
def model():
    text = """g (float[N, 20] x, int64[2] ids) => (float[N, 2] picked, float[N, 30] h) {
        z = Gemm(x, w, b)  h = Tanh(z)  picked = Gather<axis = 1>(h, ids)
    }"""
    return loaded(text, w=W, b=B)


def hidden(x=X, w=W, b=B):
    return np.tanh(x.astype(np.float64) @ w + b)


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


def test_inputs_go_in_order_or_by_name_and_outputs_come_by_name(model):
    assert (model.inputs, model.outputs) == (["x", "ids"], ["picked", "h"])
    for outputs in (
        model(X, IDS),
        model(ids=IDS.tolist(), x=X.tolist()),
        model(X, ids=IDS.astype(np.int32)),
    ):
        assert list(outputs) == ["picked", "h"]
        assert_close(outputs["picked"], hidden()[:, IDS])


def test_each_shape_is_compiled(model):
    for x in (X, X[:1], X):
        assert_close(model(x, IDS)["h"], hidden(x))


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ([X], {"idz": IDS}, "no input 'idz'.*ids"),
        ([X], {}, r"'ids' is missing\nIt takes 'x': float32\[N, 20\], 'ids': int64\[2\]"),
        ([X, IDS], {"x": X}, "'x' is given twice"),
        ([X, IDS, IDS], {}, "it has 2 inputs, but is given 3"),
        ([X.T, IDS], {}, r"'x' must be float32\[N, 20\], but is float32\[20, 2\]"),
        ([X[0], IDS], {}, r"'x' must be float32\[N, 20\], but is float32\[20\]"),
        ([X.astype(np.float64), IDS], {}, r"'x' must be float32\[N, 20\], but is float64"),
        ([np.ma.masked_less(X, 0), IDS], {}, "`x` has masked elements"),
        ([X, [0.5, 1]], {}, r"'ids' must be int64\[2\], but is float"),
    ],
)
def test_a_wrong_input_names_what_was_expected(model, args, kwargs, message):
    with pytest.raises(gl.Error, match=message):
        model(*args, **kwargs)


def test_apply_takes_some_weights_and_leaves_the_models_own(model):
    assert_close(model.apply({"b": 2 * B}, X, IDS)["h"], hidden(b=2 * B))
    np.testing.assert_equal(model.params, {"w": W, "b": B})
    with pytest.raises(ValueError, match="read-only"):
        model.params["w"][0] = 0


@pytest.mark.parametrize(
    ("params", "message"),
    [({"v": W}, "it has no weight 'v'"), ({"w": W.T}, r"'w' must be float32\[20, 30\]")],
)
def test_a_wrong_weight(model, params, message):
    with pytest.raises(gl.Error, match=message):
        model.apply(params, X, IDS)


def test_the_gradient_of_its_weights(model):
    grads = gl.grad(lambda params: gl.ops.sum(model.apply(params, X, IDS)["h"]))(model.params)
    slopes = 1 - hidden() ** 2
    assert_close(grads["w"], X.T @ slopes)
    assert_close(grads["b"], slopes.sum(0))


def test_a_batch_of_weights(model):
    got = gl.vmap(lambda b: model.apply({"b": b}, X, IDS)["h"])(np.stack([B, -B]))
    assert_close(got, [hidden(), hidden(b=-B)])


def test_lower_takes_specs_and_shows_the_files_names(model):
    text = model.lower(gl.Spec((5, 20), "float32"), ids=IDS).text("graph")
    assert text.startswith("graph(x: f32[5, 20], ids: i64[2])")
    assert "Gemm_0" in text


def test_it_pickles(model):
    assert_close(pickle.loads(pickle.dumps(model))(X, IDS)["h"], hidden())


@pytest.mark.parametrize(
    ("declared", "given", "expected"),
    [
        ("double", [0.1], 0.1),
        ("bool", [True], 1),
        ("bfloat16", [0.1], 205 / 2048),
        ("uint8", [9], 9),
    ],
)
def test_a_list_takes_the_declared_type(declared, given, expected):
    model = loaded(f"g ({declared}[1] x) => (double[1] y) {{ y = Cast<to = 11>(x) }}")
    assert model(given)["y"].tolist() == [expected]


def test_an_integer_that_does_not_fit_is_named():
    model = loaded("g (uint8[2] x) => (float[2] y) { y = Cast<to = 1>(x) }")
    with pytest.raises(gl.Error, match="'x' is uint8, which cannot hold 300"):
        model([1, 300])
