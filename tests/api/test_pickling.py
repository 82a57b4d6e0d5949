import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import gradloom as gl

X = np.float32([1, 2, 3])

SCRIPT = """
import multiprocessing
import gradloom as gl

mine = gl.loads("op cube(x: T[...]) -> y:\\n    y = x * x * x")

@gl.jit
@gl.grad
def slope(x):
    return mine.cube(x)

class Model:
    @gl.jit
    def double(x):
        return 2 * x

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for fn in [gl.ops.abs, mine.cube, slope, slope, Model.double]:
            print(pool.apply(fn, (-2.0,)))
        try:
            pool.apply(mine.cube, ("text",))
        except gl.Error as error:
            print(error)
"""


def round_trip(value):
    return pickle.loads(pickle.dumps(value))


def test_a_library_op_is_itself():
    assert round_trip(gl.ops.softmax) is copy.deepcopy(gl.ops.softmax) is gl.ops.softmax


def test_a_pickle_names_only_public_places():
    values = [gl.Spec((2,)), gl.jit(gl.grad(gl.ops.sum)), gl.value_and_grad(gl.ops.sum)]
    assert b"gradloom._" not in pickle.dumps(values)


def test_a_loaded_artifact_is_refused(tmp_path):
    gl.ops.abs.lower(X).export(tmp_path / "model")
    with pytest.raises(gl.Error, match="cannot be pickled"):
        pickle.dumps(gl.load_compiled(tmp_path / "model"))


def test_a_module_takes_its_imports_and_rules_along(tmp_path):
    files = {
        "base.loom": "op step(x: T[N]) -> y:\n    y = floor(x)\n\ngrad step:\n    x.grad = y.grad",
        "top.loom": "from base import step\n\nop total(x: T[N]) -> y:\n    y = sum(step(x))",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    module = gl.load(tmp_path / "top.loom")
    assert module.total(X) == 6
    pickled = pickle.dumps(module)
    for name in files:
        (tmp_path / name).unlink()
    twin = pickle.loads(pickled)
    assert dir(twin) == dir(module) and repr(twin) == repr(module)
    assert gl.grad(twin.total)(X).tolist() == [1, 1, 1]


@pytest.mark.parametrize("transform", [gl.jit, gl.grad, lambda op: gl.jit(gl.value_and_grad(op))])
def test_transforms_compile_again(transform, compilations):
    fn = transform(gl.ops.sum)
    expected = fn(X, 0)
    pickled = pickle.dumps(fn)
    assert len(pickled) < 300  # no machine code
    gl.tree_map(np.testing.assert_array_equal, pickle.loads(pickled)(X, 0), expected)
    assert len(compilations) == (1 if transform is gl.grad else 2)


def test_a_script_sends_its_functions_to_a_new_process(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    output = subprocess.check_output(
        [sys.executable, tmp_path / "script.py"], text=True, timeout=120
    )
    *values, error = output.splitlines()
    assert list(map(float, values)) == [2, -8, 12, 12, -4]
    assert "`x` must be an array or a number" in error
