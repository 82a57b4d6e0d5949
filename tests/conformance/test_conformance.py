"""Cases recorded from TensorFlow.js 4.22.0, and corrected where it is wrong: see README.md."""

import json
from pathlib import Path

import numpy as np
import pytest

import gradloom as gl

FILES = [
    json.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("cases/*.json"))
]
CASES = [pytest.param(file["op"], case, id=case["id"]) for file in FILES for case in file["cases"]]


def tensor(record):
    if isinstance(record, list):
        return [tensor(item) for item in record]
    data = [float(x) if isinstance(x, str) else x for x in record["data"]]
    return np.array(data, record["dtype"]).reshape(record["shape"])


def assert_matches(got, want, case):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, case.get("rtol", 1e-4), case.get("atol", 1e-5))
    else:
        np.testing.assert_array_equal(got, want)


def check_case(op, case):
    args = {name: tensor(record) for name, record in case["args"].items()}
    attrs = case.get("attrs", {})
    if "error" in case:
        with pytest.raises(gl.Error, match=op.__name__):
            op(**args, **attrs)
        return

    def as_list(result):
        return list(result) if isinstance(result, tuple) else [result]

    for got, want in zip(as_list(op(**args, **attrs)), tensor(case["outputs"]), strict=True):
        assert_matches(got, want, case)
    if "grads" in case:

        def gradients(args, dy):
            return gl.vjp(lambda args: as_list(op(**args, **attrs)), args)[1](dy)[0]

        grads = gl.jit(gradients)(args, tensor(case["dy"]))
        for name, record in case["grads"].items():
            gl.tree_map(
                lambda got, want: assert_matches(got, want, case), grads[name], tensor(record)
            )


@pytest.mark.parametrize(("name", "case"), CASES)
def test_case(name, case):
    check_case(getattr(gl.ops, name), case)
