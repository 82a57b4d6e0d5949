"""`n=1..512 x=f32:nx384`."""

from pathlib import Path

import numpy as np
import pytest
from onnx_files import write_model

import gradloom as gl
from gradloom._cli.values import parse_arguments

LAYER = "layer (float[batch, seq] x, float[seq] w) => (float[batch, seq] y) { y = Mul(x, w) }"


@pytest.mark.parametrize(
    ("line", "shape"),
    [
        ("n=1..9 f32:nx384", "(n, 384)"),
        ("f32:32*hx(n+1)//2x3 h=1..9 n=5", "(32 * h, 3, 3)"),
        ("max_x=1..9 x=2..5 f32:max_xxxx007", "(max_x, x, 7)"),
        ("n=1..9 nx=1..9 f32:nx3xnx", "(n, 3, nx)"),
        ("if=1..9 é=2*if f32:éx0x10", "(2 * if, 0, 10)"),
    ],
)
def test_shapes(line, shape):
    assert repr(parse_arguments(line.split())[0][0].shape) == shape


def test_a_name_that_no_shape_uses_is_an_ordinary_argument():
    positional, named, _ = parse_arguments(
        ["n=3", "k=1..4", "m=2..5..9", "f32:m", "a=n", "b=k", "c='m'"]
    )
    (m,) = positional[0].shape
    assert (m.min, m.typical, m.max) == (2, 5, 9)
    assert [named[name] for name in "nkabc"] == [3, "1..4", "n", "k", "m"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("f32:nx3", "A name needs a number or a range"),
        ("n=1..9 f32:3", "`n` has a range, but no shape uses it"),
        ("n=9..1 f32:n", "`n=9..1`: `max` must exceed `min`"),
        ("n=1..20..9 f32:n", "`typical` must be an int from 1 to 9"),
        ("n=big f32:n", "`n` is used as a size, but is `big`"),
        ("n=m m=n f32:n", "in terms of itself"),
        ("n=1..9 f32:n-2", "negative size"),
        ("n=3 f32:n//0", "divides by zero"),
        ("n=1..9 nx3=2 f32:nx3", "could be [nx3] or [n, 3]"),
    ],
)
def test_refusals(refusal, arguments, message):
    assert message in refusal(f"run neg {arguments}")


def test_run_and_check_take_the_typical_sizes(gradloom):
    varying = gradloom("run reshape n=1..3..9 f32:2*n [n,2] --grad")
    assert varying.out == gradloom("run reshape f32:6 [3,2] --grad").out != ""
    assert "n = 3 (typical)" in varying.err
    assert "agrees" in gradloom("check softmax n=1..3..9 f32:2xn").out


def test_a_parameter_of_the_same_name_gets_the_size(gradloom):
    Path("f.py").write_text("def f(x, n):\n    return x * 0 + n\n")
    assert gradloom("run f.py:f n=2 f32:n").out.endswith("[2. 2.]\n")
    assert gradloom("run f.py:f n=1..3..9 f32:n").out.endswith("[3. 3. 3.]\n")
    assert gradloom("run f.py:f n=2 f32:n 5").out.endswith("[5. 5.]\n")


def test_an_unmet_requirement_is_an_error(refusal):
    for command in ("run", "check", "profile"):
        message = refusal(f"{command} add n=1..3..9 m=1..4..9 f32:n f32:m")
        assert "n = 3" in message and "m = 4" in message and "bug" not in message


def test_build_with_gradients_and_a_fixed_variant(gradloom):
    line = "build square n=1..9 x=f32:nx2 --grad --also x=f32:20x2 --also n=30..40 -o f"
    assert gradloom(line).status == 0
    for n in (4, 20, 35):
        x = np.arange(2 * n, dtype="f").reshape(n, 2)
        np.testing.assert_array_equal(gl.load_compiled("f")(x, x)["x.grad"], 2 * x * x)


def test_a_models_axes_supply_the_names(gradloom, refusal, tmp_path):
    write_model(tmp_path / "layer.onnx", LAYER)
    assert gradloom("build layer.onnx batch=2 seq=1..9 -o f").status == 0
    x = np.arange(10, dtype="f").reshape(2, 5)
    np.testing.assert_array_equal(gl.load_compiled("f")(x, x[0]), x * x[0])
    assert "seq=1..512" in refusal("emit layer.onnx batch=2")

    np.save("x.npy", x)
    assert "at seq = 5 (given)" in gradloom("profile layer.onnx x.npy seq=1..9").out
    assert gradloom("run layer.onnx x.npy [1,1,1,1,2] seq=1..9 -o y.npy").status == 0
    np.testing.assert_array_equal(np.load("y.npy"), x * [1, 1, 1, 1, 2])
    assert "`seq` is 5, but it must be at most 4" in refusal("run layer.onnx x.npy seq=1..4")
    assert "has the size 2, but must be 1" in refusal("run layer.onnx x.npy seq=1..9 batch=1")
