"""How the words of a command line are read."""

from pathlib import Path

import numpy as np
import pytest

from gradloom import Error, Spec
from gradloom._cli.array_files import Member
from gradloom._cli.targets import split_target
from gradloom._cli.values import parse_arguments, parse_value


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-1", -1),
        ("1e-6", 1e-6),
        ("-inf", float("-inf")),
        ("true", True),
        ("False", False),
        ("None", None),
        ("same", "same"),
        ("float32", "float32"),
        ("'1,2'", "1,2"),
        ("[]", []),
        ("1,2", [1, 2]),
        ("(3,)", [3]),
        ("[[0, 0], [1, 2]]", [[0, 0], [1, 2]]),
        ("f32:64x768", Spec((64, 768))),
        ("int64:", Spec((), "int64")),
        (r"C:\data\x.npy", Path(r"C:\data\x.npy")),
        (r"C:\data\x.npz", Path(r"C:\data\x.npz")),
        (r"C:\data\X.NPZ:in:0", Member(Path(r"C:\data\X.NPZ"), "in:0")),
        ("C:x.npz:a,D:x.npz:b", [Member(Path("C:x.npz"), "a"), Member(Path("D:x.npz"), "b")]),
        ("'x.npz:y'", "x.npz:y"),
        ("a.npy,f64:2", [Path("a.npy"), Spec((2,), "float64")]),
    ],
)
def test_values(text, value):
    assert repr(parse_value(text)) == repr(value)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("x=f8:3", "not an element type"),
        ("x=f32:3,4", "joined by `x`"),
        ("x=f32:-1", "not a shape"),
        ("x=[1, 2]", "brackets do not match"),
        ("x=", "value is missing"),
        ("x=1 x=2", "given twice"),
    ],
)
def test_mistakes(line, words):
    with pytest.raises(Error, match=words):
        parse_arguments(line.split())


@pytest.mark.parametrize(
    ("text", "file", "name"),
    [
        ("softmax", None, "softmax"),
        ("ops.loom:f", "ops.loom", "f"),
        (r"C:\work\ops.loom:f", r"C:\work\ops.loom", "f"),
        (r"C:\work\ops.loom", r"C:\work\ops.loom", ""),
        ("C:ops.loom", "C:ops.loom", ""),
    ],
)
def test_targets(text, file, name):
    assert split_target(text) == (file and Path(file), name)


def test_negative_numbers_keep_their_place(gradloom):
    Path("ops.loom").write_text("op minus(a: T[...], b: T[...]) -> y:\n    y = a - b")
    for words in ("-1e1,-2.0 5.0,5.0 -o y.npy", "-1e1,-2.0 -o y.npy 5.0,5.0"):
        assert gradloom(f"run ops.loom:minus {words}").status == 0
        assert np.load("y.npy").tolist() == [-15, -7]


def test_one_also_is_one_shape(refusal):
    assert "`x` is given twice" in refusal("build relu x=f32:4 --also x=f32:8 x=f32:16 -o r")
