"""A model file as a target."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx_files import write_model

from gradloom._cli import main

LAYER = """
layer (float[batch, 3] x, float[2] shift) => (float[batch, 2] y) {
    product = MatMul(x, w)
    total = Add(product, shift)
    y = Tanh(total)
}"""
RESHAPE = "reshape (float[6] x, int64[2] sizes) => (float[a, b] y) { y = Reshape(x, sizes) }"
W = np.arange(6, dtype=np.float32).reshape(3, 2) / 8
X, SHIFT = np.array([[1, -2, 0.5]], np.float32), np.array([0.25, -1], np.float32)
Y = np.tanh(X @ W + SHIFT)


@pytest.fixture(autouse=True)
def files(tmp_path):
    write_model(tmp_path / "layer.onnx", LAYER, {"w": W})
    write_model(tmp_path / "reshape.onnx", RESHAPE)
    np.save(tmp_path / "x.npy", X)


@pytest.mark.parametrize("arguments", ["x.npy [0.25,-1]", "shift=[0.25,-1] x=[[1,-2,0.5]]"])
def test_inputs_come_in_order_or_by_name(gradloom, arguments):
    assert gradloom(f"run layer.onnx {arguments} -o y.npy") == (0, "", "")
    np.testing.assert_allclose(np.load("y.npy"), Y, rtol=1e-5)


def test_an_input_of_a_fixed_shape_may_be_left_out(gradloom):
    result = gradloom("run layer.onnx x.npy")
    assert result == gradloom("run layer.onnx x.npy shift=f32:2")
    assert "fills shift" in result.err


def test_gradients_under_names_that_are_no_identifiers(gradloom):
    names = {"x": "in:0/a=b", "shift": "shift.grad", "y": "0 out"}
    write_model(Path("odd.onnx"), LAYER, {"w": W}, names)
    words = ["in:0/a=b=x.npy", "shift.grad=[0.25,-1]", "0 out.grad=[[1,0]]"]
    assert main(["run", "odd.onnx", *words, "--grad", "-o", "all.npz"]) == 0
    results, slope = np.load("all.npz"), (1 - Y**2) * [1, 0]
    assert list(results) == ["0 out", "in:0/a=b.grad", "shift.grad.grad"]
    np.testing.assert_allclose(results["in:0/a=b.grad"], slope @ W.T, rtol=1e-5)
    np.testing.assert_allclose(results["shift.grad.grad"], slope[0], rtol=1e-5)


def test_an_input_that_decides_a_shape_is_fixed_at_compile_time(gradloom):
    assert "y: f32[3, 2]" in gradloom("run reshape.onnx sizes=[3,2]").out
    assert gradloom("build reshape.onnx sizes=[3,2] --also sizes=[1,6] -o out").status == 0
    functions = json.loads(Path("out.json").read_text())["functions"]
    assert [[x["name"] for x in f["inputs"]] for f in functions] == [["x"], ["x"]]
    assert [f["outputs"][0]["shape"] for f in functions] == [[3, 2], [1, 6]]


def test_an_output_has_the_type_that_the_file_declares(gradloom):
    write_model(Path("same.onnx"), "same (uint32[1] x) => (uint32[1] y) { y = Identity(x) }")
    assert gradloom("run same.onnx [4000000000]").out == "y: uint32[1]\n[4000000000]\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run layer.onnx", "the input 'x' is missing\nIt takes 'x': float32[batch, 3]"),
        ("run layer.onnx x.npy shif=f32:2", "no input 'shif'"),
        ("run layer.onnx f32:1x4", "must be float32[batch, 3], but is float32[1, 4]"),
        ("run layer.onnx f64:1x3", "must be float32[batch, 3], but is float64[1, 3]"),
        ("run layer.onnx:y x.npy", "Write layer.onnx, without `:y`"),
        ("run layer.onnx x.npy -o layer.onnx", "it is one of the inputs"),
        ("run reshape.onnx", "the input 'sizes' is missing"),
        ("run reshape.onnx sizes=i64:2", "must be known at compile time"),
        ("run absent.onnx", "cannot load absent.onnx"),
        ("check absent.json", "cannot load absent.json"),
    ],
)
def test_refusals(refusal, line, message):
    assert message in refusal(line)


def test_check_lists_what_a_model_holds(gradloom):
    assert gradloom("check layer.onnx") == (
        0,
        "inputs:\n  x: float32[batch, 3]\n  shift: float32[2]\n"
        "outputs:\n  y: float32[batch, 2]\n"
        "weights (1 tensor, 24 bytes):\n  w: float32[3, 2]\n"
        "layer.onnx: Gradloom has all of its ops\n",
        "",
    )
    assert "sizes: int64[2], fixed at compile time" in gradloom("check reshape.onnx").out


def test_check_lists_every_op_that_is_lacking(gradloom):
    graph = "odd (float[2] x) => (float[2] y) { t = acme.Fold(x)\n y = acme.Spindle(t) }"
    write_model(Path("odd.onnx"), graph)
    status, out, err = gradloom("check odd.onnx layer.onnx")
    assert status == 1 and out.count("inputs:") == 2
    assert all(word in err for word in ["Fold", "make_t", "Spindle", "make_y"])


def test_check_traces_a_model_of_fixed_shapes(gradloom):
    write_model(Path("good.onnx"), LAYER.replace("batch", "1"), {"w": W})
    write_model(Path("bad.onnx"), LAYER.replace("batch", "1"), {"w": W.T})
    assert gradloom("check good.onnx").out.endswith("and it traces at its shapes\n")
    status, _, err = gradloom("check bad.onnx")
    assert status == 1 and "bad.onnx" in err and "make_product" in err


@pytest.mark.parametrize("type", ["bfloat16", "uint8", "uint64", "bool"])
def test_check_traces_inputs_of_any_type(gradloom, type):
    write_model(Path("cast.onnx"), f"cast ({type}[2] x) => (float[2] y) {{ y = Cast<to=1>(x) }}")
    assert gradloom("check cast.onnx").out.endswith("and it traces at its shapes\n")


def test_check_tests_the_gradient_if_given_arguments(gradloom):
    assert "agrees with finite differences" in gradloom("check layer.onnx x.npy").out


def test_a_profile_names_the_node_that_does_the_work(gradloom):
    name = "/encoder/layer.0/attention/self/query/MatMul"
    write_model(Path("named.onnx"), LAYER, {"w": W}, {"make_product": name})
    assert name in gradloom("profile named.onnx f32:64x3").out


@pytest.fixture
def dense_layer(gradloom):
    """As TensorFlow.js saves it, in `model.json`."""
    config = {"name": "dense", "units": 2, "use_bias": False, "batch_input_shape": [None, 3]}
    layers = [{"class_name": "Dense", "config": config}]
    weights = [{"name": "dense/kernel", "shape": [3, 2], "dtype": "float32"}]
    model = {
        "modelTopology": {"class_name": "Sequential", "config": {"name": "net", "layers": layers}},
        "weightsManifest": [{"paths": ["weights.bin"], "weights": weights}],
    }
    Path("model.json").write_text(json.dumps(model))
    Path("weights.bin").write_bytes(W.tobytes())


def test_a_model_of_tensorflow_js(gradloom, dense_layer):
    assert "dense/kernel: float32[3, 2]" in gradloom("check model.json").out
    assert gradloom("run model.json x.npy -o y.npy").status == 0
    np.testing.assert_allclose(np.load("y.npy"), X @ W)


def test_a_manifest_does_not_replace_the_model(refusal, dense_layer):
    assert "it is no manifest" in refusal("build model.json x.npy -o model")


def test_an_output_does_not_replace_the_weights(refusal, dense_layer):
    assert "one of the inputs" in refusal("run model.json x.npy -o weights.bin")
    assert Path("weights.bin").read_bytes() == W.tobytes()
